add_library(rpc_peers_echo STATIC echo.cc)
target_link_libraries(rpc_peers_echo
  PUBLIC librpc::rpc
  PRIVATE rpc_bench_common rpc_report CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing in it is timed, and its libraries are slow to optimize.
target_compile_options(rpc_peers_echo PRIVATE -O0)

# rpc_add_floor(transport source [library...]) makes rpc-floor-<transport>: see echo.h.
function(rpc_add_floor transport source)
  add_executable(rpc-floor-${transport} ${source})
  target_link_libraries(rpc-floor-${transport} PRIVATE rpc_peers_echo ${ARGN})
endfunction()

rpc_add_floor(udp udp_floor.cc)
rpc_add_floor(shm shm_floor.cc)
install(TARGETS rpc-floor-udp rpc-floor-shm)
if(RPC_DPDK_FOUND)
  rpc_add_floor(dpdk dpdk_floor.cc PkgConfig::RPC_DPDK)
  install(TARGETS rpc-floor-dpdk COMPONENT memif)
endif()

# The rest serves `./run peers` alone.
add_library(rpc_peers_table STATIC EXCLUDE_FROM_ALL
  driver/chart.cc driver/results.cc driver/rows.cc)
target_link_libraries(rpc_peers_table PRIVATE
  absl::str_format absl::strings nlohmann_json::nlohmann_json)
target_compile_options(rpc_peers_table PRIVATE -O0)

add_executable(rpc-peers EXCLUDE_FROM_ALL
  driver/contenders.cc driver/core_speed.cc driver/distance.cc driver/idle.cc driver/intrusion.cc
  driver/main.cc driver/schedule.cc driver/ucx.cc)
target_link_libraries(rpc-peers PRIVATE
  rpc_peers_echo rpc_peers_table rpc_bench_common rpc_report absl::str_format absl::strings
  CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
target_compile_options(rpc-peers PRIVATE -O0)
set_source_files_properties(driver/core_speed.cc driver/distance.cc PROPERTIES COMPILE_OPTIONS -O2)
set_target_properties(rpc-peers PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

add_executable(rpc-echo-channel EXCLUDE_FROM_ALL channel_echo.cc)
target_link_libraries(rpc-echo-channel PRIVATE rpc_peers_echo)

option(RPC_BUILD_PEERS "Build the gRPC programs for rpc-peers" OFF)
if(RPC_BUILD_PEERS)
  pkg_check_modules(RPC_GRPC REQUIRED IMPORTED_TARGET grpc++)
  add_executable(rpc-echo-grpc grpc_echo.cc)
  target_link_libraries(rpc-echo-grpc PRIVATE rpc_peers_echo PkgConfig::RPC_GRPC)
  add_subdirectory(../proto proto)
endif()
