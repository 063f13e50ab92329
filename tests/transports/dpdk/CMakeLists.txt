rpc_add_test(dpdk_test OPTIMIZE
  SOURCES fake_nic.cc frame_test.cc memif_ring_test.cc memif_test.cc nic_test.cc restart_test.cc
          setup_test.cc wire_test.cc
  LIBRARIES rpc_dpdk rpc_memif rpc_dpdk_flags ${CMAKE_DL_LIBS})
set_target_properties(dpdk_test PROPERTIES UNITY_BUILD ON)
if(RPC_SANITIZE MATCHES "thread")
  target_compile_options(rpc_dpdk_flags INTERFACE
    -include${CMAKE_CURRENT_SOURCE_DIR}/tsan_annotations.h)
  rpc_add_test_command(dpdk_threads_test COMMAND dpdk_test [threads] LABELS threads)
endif()
# A process can start only one EAL.
rpc_add_test_command(dpdk_own_eal COMMAND dpdk_test [own_eal])
rpc_add_test_command(dpdk_nic_doubles COMMAND dpdk_test [nic])

# Two loopback addresses are two networks, with a memif link between them.
set(memif LIBRPC_TRANSPORT=dpdk LIBRPC_DPDK_EAL_ARGS=--no-pci CONFORMANCE_CLIENT=address=127.0.0.2:0)
rpc_add_conformance_test(dpdk_memif ${memif})
rpc_add_psk_conformance_test(dpdk_memif ${memif})

set(programs $<TARGET_FILE:dpdk_test> $<TARGET_FILE:rpc-conformance>)
rpc_add_test_command(dpdk_in_namespace
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in_namespace.sh ${programs} LABELS process sanitize)
if(RPC_GUEST_TESTS)
  rpc_add_test_command(dpdk_in_guest
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in_guest.sh ${programs} $<TARGET_FILE:lib_test>
    LABELS guest)
endif()
if(RPC_BUILD_PROGRAMS)
  rpc_add_test_command(dpdk_processes
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/processes.sh $<TARGET_FILE_DIR:rpc-hello-server>
    LABELS process)
  rpc_add_test_command(dpdk_threads
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/threads.sh $<TARGET_FILE:rpc-bench> LABELS process)
endif()
