rpc_add_test(rpc-services-test
  SOURCES codec_test.cc coroutine_test.cc prometheus_test.cc typed_test.cc)
