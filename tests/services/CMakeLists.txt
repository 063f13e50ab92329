rpc_add_test(rpc-services-test
  SOURCES codec_test.cc coroutine_test.cc prometheus_test.cc typed_test.cc)

find_package(Protobuf)
if(Protobuf_FOUND AND Protobuf_PROTOC_EXECUTABLE)
  protobuf_generate_cpp(proto_sources proto_headers greeting.proto)
  # Generated code is not ours to lint or to keep free of warnings.
  add_library(rpc_test_messages STATIC ${proto_sources})
  target_compile_options(rpc_test_messages PRIVATE -w)
  set_target_properties(rpc_test_messages PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(rpc_test_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(rpc_test_messages PUBLIC protobuf::libprotobuf-lite)
  add_dependencies(rpc_generated_sources rpc_test_messages)
  target_sources(rpc-services-test PRIVATE protobuf_test.cc)
  target_link_libraries(rpc-services-test PRIVATE rpc_test_messages)
else()
  rpc_add_test_command(protobuf-codec
    COMMAND sh -c "echo 'skipped: built without Protocol Buffers' && exit 77")
endif()
