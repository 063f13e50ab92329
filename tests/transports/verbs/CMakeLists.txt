# Its symbols take the place of libibverbs's, whether it is linked or preloaded.
add_library(fake_verbs SHARED
  fake/control.cc fake/data_path.cc fake/extended.cc fake/objects.cc fake/reliable.cc)
add_library(lid_shim MODULE lid_shim.cc)
foreach(target fake_verbs lid_shim)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE PkgConfig::RPC_VERBS Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

rpc_add_test(verbs_test
  SOURCES addressing_test.cc bulk_test.cc choice_test.cc direct_test.cc endpoint_test.cc
          queue_test.cc rig.cc
  LIBRARIES rpc_verbs fake_verbs rpc_test_credentials PkgConfig::RPC_VERBS)
if(RPC_SANITIZE MATCHES "thread")
  rpc_add_test_command(verbs_threads_test COMMAND verbs_test [threads] LABELS threads)
endif()

set(preloaded LD_PRELOAD=$<TARGET_FILE:fake_verbs> ASAN_OPTIONS=verify_asan_link_order=0)
set(roce ${preloaded} LIBRPC_TRANSPORT=roce
  CONFORMANCE_SERVER=device=fake_roce0 CONFORMANCE_CLIENT=device=fake_roce1)
rpc_add_conformance_test(roce_double ${roce} LIBRPC_SECURITY=none)
rpc_add_psk_conformance_test(roce_double ${roce})
rpc_add_conformance_test(infiniband_double ${preloaded} LIBRPC_TRANSPORT=infiniband LIBRPC_SECURITY=none
  CONFORMANCE_SERVER=device=fake_ib0 CONFORMANCE_CLIENT=device=fake_ib1)

if(RPC_DPDK_FOUND AND CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT RPC_SANITIZE)
  add_executable(unpacked_calls unpacked_calls.cc)
  target_link_libraries(unpacked_calls PRIVATE librpc::rpc)
  rpc_add_test_command(verbs_instructions LABELS process
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/count_instructions.sh $<TARGET_FILE:unpacked_calls>
            $<TARGET_FILE:fake_verbs>)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT RPC_SANITIZE)
  add_executable(large_calls large_calls.cc)
  target_link_libraries(large_calls PRIVATE librpc::rpc)
  rpc_add_test_command(verbs_read_instructions LABELS process
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/count_read_instructions.sh $<TARGET_FILE:large_calls>
            $<TARGET_FILE:fake_verbs>)
endif()

if(RPC_GUEST_TESTS AND RPC_BUILD_PROGRAMS)
  rpc_add_test(soft_roce_reads SOURCES soft_roce_reads.cc LIBRARIES PkgConfig::RPC_VERBS NO_CTEST)
  rpc_add_test_command(verbs_in_guest LABELS guest
    COMMAND ${CMAKE_COMMAND} -E env GUEST_CPUS=1 ${PROJECT_SOURCE_DIR}/tests/lab/in-guest
            ${CMAKE_CURRENT_SOURCE_DIR}/soft_roce_test.sh
            $<TARGET_FILE_DIR:rpc-bench> $<TARGET_FILE:rpc-conformance> $<TARGET_FILE:lid_shim>
            $<TARGET_FILE:soft_roce_reads>)
endif()
