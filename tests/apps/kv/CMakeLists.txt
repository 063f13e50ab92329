rpc_add_test(rpc-kv-test LABELS threads SOURCES field_codec_test.cc store_test.cc
  ${PROJECT_SOURCE_DIR}/apps/kv/store.cc)
rpc_add_app_test(kv)
