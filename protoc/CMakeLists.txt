# A project that includes this one builds the plugin only if it calls librpc_generate.
if(NOT RPC_INSTALL)
  set(only_if_needed EXCLUDE_FROM_ALL)
endif()
add_executable(protoc-gen-librpc ${only_if_needed} header_writer.cc main.cc methods.cc names.cc)
add_executable(librpc::protoc-gen-librpc ALIAS protoc-gen-librpc)
target_include_directories(protoc-gen-librpc PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(protoc-gen-librpc PRIVATE
  absl::statusor absl::str_format absl::strings protobuf::libprotoc protobuf::libprotobuf)
# It runs for milliseconds, and every user of a .proto file waits for it to compile.
target_compile_options(protoc-gen-librpc PRIVATE -O0)
set_target_properties(protoc-gen-librpc PROPERTIES UNITY_BUILD ON)
