rpc_add_test(scenario_test OPTIMIZE NO_CTEST
  SOURCES cargo.cc cast.cc channel_scenario.cc channel_scenario_test.cc fault_log.cc ledger.cc
    ledger_test.cc long_scenario.cc long_scenario_test.cc mischief.cc scenario.cc scenario_test.cc
    seeds.cc stage.cc tamperer.cc workload.cc
  LIBRARIES rpc_test_bodies rpc_test_credentials rpc_test_datagrams PkgConfig::RPC_OPENSSL)
# Two tests, so that they can run side by side.
rpc_add_test_command(scenario_test COMMAND scenario_test "~[long]~[large]")
rpc_add_test_command(long_scenario_test COMMAND scenario_test "[long],[large]")
# Catch2 names the seed when the program aborts, but not when a sanitizer just exits.
set_tests_properties(scenario_test long_scenario_test PROPERTIES
  ENVIRONMENT "ASAN_OPTIONS=abort_on_error=1;UBSAN_OPTIONS=abort_on_error=1")
if(RPC_SANITIZE)
  # Each seed takes five times as long.
  set_property(TEST scenario_test APPEND PROPERTY ENVIRONMENT RPC_SEEDS=1-300 RPC_CHANNEL_SEEDS=1-60)
  set_property(TEST long_scenario_test APPEND PROPERTY ENVIRONMENT
    RPC_LONG_CALLS=20000 RPC_LARGE_MEGABYTES=2)
endif()
