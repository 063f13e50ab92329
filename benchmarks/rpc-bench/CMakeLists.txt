set(RPC_WITH_MPI AUTO CACHE STRING "Let rpc-bench run under mpirun: AUTO, ON or OFF")
rpc_check_choice(RPC_WITH_MPI)

# The timed loops get the full optimization of the build.
add_library(rpc_bench_load STATIC
  load/caller.cc load/responder.cc load/stream_writer.cc load/verify.cc)
target_link_libraries(rpc_bench_load PUBLIC rpc_report)

add_library(rpc_bench STATIC
  cluster/cluster.cc cluster/host_list.cc cluster/link.cc cluster/messages.cc
  config/config.cc config/config_file.cc config/process_list.cc config/sweep_file.cc
  config/text_file.cc
  load/worker.cc
  run/bare_echo.cc run/baseline.cc run/collector.cc run/coordinator.cc run/fit_to_cluster.cc
  run/launch.cc run/member.cc run/placement.cc run/simulation.cc run/sweep.cc run/worker_thread.cc
  tools/compare.cc tools/csv.cc tools/html.cc tools/output.cc tools/saved_report.cc
  workloads/flags.cc workloads/isolation.cc workloads/make_plan.cc workloads/patterns.cc
  workloads/payloads.cc workloads/workloads.cc)
target_link_libraries(rpc_bench
  PUBLIC rpc_bench_load rpc_bench_common
  PRIVATE absl::cleanup absl::strings spdlog::spdlog PkgConfig::RPC_SODIUM Threads::Threads)
# This code runs outside the timed loops, and -O1 compiles in half the time.
target_compile_options(rpc_bench PRIVATE $<$<CONFIG:Release>:-O1>)

if(RPC_WITH_MPI STREQUAL "AUTO")
  find_package(MPI COMPONENTS C)
elseif(RPC_WITH_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
endif()
if(MPI_C_FOUND)
  target_sources(rpc_bench PRIVATE cluster/mpi.cc)
  target_link_libraries(rpc_bench PRIVATE MPI::MPI_C)
  target_compile_definitions(rpc_bench PRIVATE RPC_BENCH_HAS_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

# The page is compiled in, so that an installed rpc-bench needs no other file to write it.
find_file(RPC_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js /usr/share/nodejs/chart.js/dist
          DOC "Chart.js 3 or 4, as one script, for rpc-bench report --html")
if(RPC_CHART_JS)
  file(READ ${RPC_CHART_JS} chart_library)
endif()
file(READ tools/page.html page)
file(READ tools/page.js page_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/page.html tools/page.js)
configure_file(tools/html_assets.h.in generated/html_assets.h @ONLY)
target_include_directories(rpc_bench SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_executable(rpc-bench command_line.cc main.cc)
target_link_libraries(rpc-bench PRIVATE rpc_bench CLI11::CLI11)
target_compile_options(rpc-bench PRIVATE $<$<CONFIG:Release>:-O0>)

install(TARGETS rpc-bench)
install(FILES report.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/librpc)
install(DIRECTORY sweeps DESTINATION ${CMAKE_INSTALL_DATADIR}/librpc)
