rpc_add_test(rpc-kv-test LABELS threads SOURCES field_codec_test.cc store_test.cc
  ${PROJECT_SOURCE_DIR}/apps/kv/store.cc)
target_include_directories(rpc-kv-test PRIVATE ${PROJECT_SOURCE_DIR}/apps)
rpc_add_app_test(kv)
