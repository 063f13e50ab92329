if(NOT RPC_PROTOC_FOUND)
  rpc_add_test_command(protobuf_test
    COMMAND sh -c "echo 'skipped: built without Protocol Buffers' && exit 77")
  return()
endif()

add_library(rpc_test_protos STATIC)
librpc_generate(TARGET rpc_test_protos PROTOS greeting.proto counter.proto nested/odd_names.proto)
rpc_mark_generated(rpc_test_protos)
target_compile_options(rpc_test_protos PRIVATE -O0)

rpc_add_test(protobuf_test SOURCES codec_test.cc service_test.cc LIBRARIES rpc_test_protos)
get_target_property(protoc protobuf::protoc LOCATION)
rpc_add_test_command(protoc_plugin LABELS process
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/plugin.sh ${protoc} $<TARGET_FILE:protoc-gen-librpc>)

add_library(rpc_test_services OBJECT)
set_target_properties(rpc_test_services PROPERTIES LINKER_LANGUAGE CXX)
librpc_generate(TARGET rpc_test_services PROTOS greeting.proto SERVICES_ONLY)
# The target compiles nothing, so only a dependency makes its header.
add_dependencies(protobuf_test rpc_test_services)
rpc_add_test_command(librpc_generate LABELS process
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/generate.sh ${PROJECT_SOURCE_DIR}/cmake/librpc-generate.cmake
    ${CMAKE_CURRENT_BINARY_DIR}/rpc_test_services_generated)
