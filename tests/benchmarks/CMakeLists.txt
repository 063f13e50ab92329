rpc_add_test(bench_test LABELS plain
  SOURCES config_test.cc cpu_quota_test.cc findings_test.cc load_test.cc plan_test.cc
    report_test.cc
  LIBRARIES rpc_bench)

rpc_add_test(peers_test LABELS plain
  SOURCES peers_test.cc
  LIBRARIES rpc_peers_table absl::strings)

# rpc_add_bench_test(name script [argument...])
function(rpc_add_bench_test name script)
  rpc_add_test_command(bench_${name} LABELS process
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.sh $<TARGET_FILE:rpc-bench> ${ARGN})
endfunction()

rpc_add_bench_test(commands commands)
rpc_add_bench_test(golden golden $<TARGET_FILE:bench_test>)
rpc_add_bench_test(hosts hosts)
rpc_add_bench_test(processes processes)
rpc_add_bench_test(security security)
rpc_add_bench_test(strangers strangers)
rpc_add_bench_test(workloads workloads sim udp shm)
if(RPC_DPDK_FOUND)
  rpc_add_bench_test(workloads_dpdk workloads dpdk)
endif()
# A browser is too large to require of everyone who runs the tests.
find_program(RPC_CHROMIUM NAMES chromium DOC "Chromium, for the test of rpc-bench report --html")
if(RPC_CHROMIUM)
  rpc_add_bench_test(page page ${RPC_CHROMIUM})
endif()
if(RPC_WITH_MPI)
  rpc_add_bench_test(mpi mpi ${MPIEXEC_EXECUTABLE})
endif()
