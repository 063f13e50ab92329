add_executable(plain-server plain_server.cc)
target_link_libraries(plain-server PRIVATE librpc::rpc)
target_compile_options(plain-server PRIVATE -O0)
set_target_properties(plain-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
rpc_add_test_command(rpc_call LABELS process
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.sh $<TARGET_FILE:rpc-call>
    $<TARGET_FILE:rpc-hello-server> $<TARGET_FILE:plain-server>)
