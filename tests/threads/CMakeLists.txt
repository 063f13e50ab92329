rpc_add_test(rpc-threads-test LABELS threads
  SOURCES any_thread_test.cc channel_test.cc coroutine_test.cc destruction_test.cc handover_test.cc
          nested_test.cc own_memory_test.cc server_test.cc streams_test.cc waiting_test.cc
          workers_test.cc)
