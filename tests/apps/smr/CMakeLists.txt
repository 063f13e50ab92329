if(NOT TARGET rpc-smr)
  rpc_add_test_command(smr
    COMMAND sh -c "echo 'skipped: built without a usable libraft or SQLite' && exit 77")
  return()
endif()

rpc_add_test(rpc-smr-test LABELS plain LIBRARIES rpc_smr
  SOURCES append_entries_test.cc cluster_test.cc database_test.cc joining_test.cc
    random_faults_test.cc)
rpc_add_app_test(smr)
