add_library(rpc_testbed STATIC load.cc raw_peer.cc testbed.cc)
target_link_libraries(rpc_testbed PUBLIC rpc_test_support rpc_test_bodies rpc_test_datagrams)

rpc_add_test(behaviour_test
  SOURCES
    abandonment_test.cc
    bad_datagrams_test.cc
    bodies_test.cc
    bounds_test.cc
    calls_test.cc
    closing_test.cc
    coalescing_test.cc
    deadlines_test.cc
    direct_transfers_test.cc
    drain_test.cc
    errors_test.cc
    fragment_runs_test.cc
    frame_runs_test.cc
    golden_datagrams_test.cc
    host_hints_test.cc
    interceptors_test.cc
    liveness_test.cc
    memory_test.cc
    metadata_test.cc
    method_stats_test.cc
    path_test.cc
    receive_budget_test.cc
    recovery_test.cc
    scheduling_test.cc
    small_messages_test.cc
    streams_test.cc
  LIBRARIES rpc_testbed rpc_test_credentials)

rpc_add_test(sharing_test NO_CTEST
  SOURCES busy_peer_test.cc fairness_test.cc not_overload_test.cc overload_test.cc
  LIBRARIES rpc_testbed)
rpc_add_test_command(sharing_test COMMAND sharing_test "~[long]~[full]")
# These would take minutes under a sanitizer.
rpc_add_test_command(long_sharing_test COMMAND sharing_test "[long]" LABELS plain)

# A program of its own, because it replaces operator new.
rpc_add_test(footprint_test OPTIMIZE SOURCES footprint_test.cc heap_meter.cc
  LIBRARIES rpc_testbed rpc_test_credentials LABELS plain)
