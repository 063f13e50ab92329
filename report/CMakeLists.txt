# The JSON report and the terminal summary, which rpc-bench and the apps' benchmarks both write.
set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/commit.cc)
add_custom_target(rpc_report_commit BYPRODUCTS ${commit_source} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/commit.cmake)

add_library(rpc_report STATIC
  cpu_quota.cc environment.cc findings.cc records.cc report.cc sessions.cc summary.cc
  ${commit_source})
add_dependencies(rpc_report rpc_report_commit)
target_include_directories(rpc_report PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rpc_report
  PUBLIC librpc::rpc nlohmann_json::nlohmann_json fmt::fmt PRIVATE absl::strings spdlog::spdlog)
# Nothing here is timed, and -O1 compiles in half the time.
target_compile_options(rpc_report PRIVATE $<$<CONFIG:Release>:-O1>)

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" build_flags)
string(REPLACE "\"" "'" build_flags "${build_flags}")
target_compile_definitions(rpc_report PRIVATE
  RPC_BUILD_TYPE="$<CONFIG>"
  RPC_BUILD_SANITIZERS="${RPC_SANITIZE}"
  RPC_BUILD_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  RPC_BUILD_FLAGS="${build_flags}"
  RPC_BUILD_ABSEIL="${absl_VERSION}"
  RPC_BUILD_DPDK="${RPC_DPDK_VERSION}"
  RPC_BUILD_VERBS="${RPC_VERBS_VERSION}")
