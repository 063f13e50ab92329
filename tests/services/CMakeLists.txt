rpc_add_test(rpc-services-test
  SOURCES codec_test.cc coroutine_test.cc prometheus_test.cc typed_test.cc)

# Only Protobuf's own package knows which parts of Abseil it needs. Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE)
endif()
if(Protobuf_FOUND AND TARGET protobuf::protoc)
  protobuf_generate(LANGUAGE cpp OUT_VAR proto_sources PROTOS greeting.proto)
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
