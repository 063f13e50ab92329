rpc_add_test(channel_test
  SOURCES balancing_test.cc cluster.cc lifetime_test.cc retries_test.cc streams_test.cc
    targets_test.cc
  LIBRARIES rpc_testbed)
