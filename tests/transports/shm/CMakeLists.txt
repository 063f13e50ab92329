rpc_add_test(shm_test SOURCES cooperative_test.cc direct_test.cc ring_test.cc shm_test.cc
  LIBRARIES rpc_test_bodies LABELS threads)
rpc_add_test_command(shm_cooperative COMMAND shm_test "[cooperative]" LABELS threads)
rpc_add_test_command(shm_descriptors COMMAND shm_test "[descriptors]" LABELS process)
rpc_add_test_command(shm_users
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/as_root.sh $<TARGET_FILE:shm_test> LABELS process sanitize)
rpc_add_conformance_test(shm LIBRPC_TRANSPORT=shm)
rpc_add_psk_conformance_test(shm LIBRPC_TRANSPORT=shm)
