rpc_add_test(process_test
  SOURCES failure_test.cc fork_test.cc server_process.cc service_test.cc shm_transfers_test.cc
  LIBRARIES rpc_test_bodies LABELS process)
rpc_add_test_command(lossy_link
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/lossy_link.sh $<TARGET_FILE:process_test> LABELS process)

rpc_add_test(two_hosts_test NO_CTEST SOURCES defaults_test.cc rotation_test.cc two_hosts.cc)
rpc_add_test_command(two_hosts
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts.sh $<TARGET_FILE:two_hosts_test>
  LABELS process sanitize)
