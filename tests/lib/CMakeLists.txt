rpc_add_test(lib_test SOURCES
  call_counter_test.cc
  callback_test.cc
  clock_test.cc
  deadline_clock_test.cc
  fragments_test.cc
  histogram_test.cc
  host_checks_test.cc
  memory_test.cc
  names_test.cc
  settings_test.cc
  timing_wheel_test.cc)
target_compile_definitions(lib_test PRIVATE RPC_DOCS_DIRECTORY="${PROJECT_SOURCE_DIR}/docs")

# The budget is for this compiler, build type and processor.
if(TARGET rpc-call-cost AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT RPC_SANITIZE AND
   CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  rpc_add_test_command(call_cost LABELS process
    COMMAND ${PROJECT_SOURCE_DIR}/benchmarks/micro/check-call-cost $<TARGET_FILE:rpc-call-cost>)
endif()
