rpc_add_test(server_test
  SOURCES server_lifetime_test.cc server_spread_test.cc server_workers_test.cc
  LIBRARIES rpc_test_credentials rpc_test_datagrams)
