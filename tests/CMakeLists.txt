rpc_require_package(Catch2 2.13.5)

# Tests gain nothing from heavy optimization, and compile much faster without it.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_library(rpc_test_support INTERFACE)
target_include_directories(rpc_test_support INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(rpc_test_support INTERFACE RPC_CATCH_MAJOR=${Catch2_VERSION_MAJOR})
target_link_libraries(rpc_test_support INTERFACE
  librpc::rpc Catch2::Catch2WithMain absl::btree absl::cleanup absl::flat_hash_map absl::str_format
  absl::strings spdlog::spdlog Threads::Threads)

# Parsing these takes a third of the time to compile a test, so it is done once. The flags must be
# those of the tests that use the result.
file(GENERATE OUTPUT empty.cc CONTENT "")
add_library(rpc_test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
target_link_libraries(rpc_test_headers PRIVATE rpc_test_support)
target_compile_definitions(rpc_test_headers PRIVATE ${rpc_assertions})
target_compile_options(rpc_test_headers PRIVATE -O0)
target_precompile_headers(rpc_test_headers PRIVATE
  support/catch.h ../include/librpc/rpc.h <absl/container/flat_hash_map.h> <spdlog/spdlog.h> <filesystem>)
set_target_properties(rpc_test_headers PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(rpc_generated_sources rpc_test_headers)

# Each builds only what the tests with that label run.
add_custom_target(rpc_sanitize_tests)
add_custom_target(rpc_threads_tests)
if(RPC_BUILD_PROGRAMS)
  add_dependencies(rpc_generated_sources rpc_report_commit)
endif()

# rpc_add_test(name SOURCES ... [LIBRARIES ...] [LABELS ...] [NO_CTEST] [OPTIMIZE])
# One Catch2 program, which is one ctest test. NO_CTEST leaves it to the caller to say how it runs.
# Most spend their time in the library, and need only compile quickly. OPTIMIZE is for the rest.
function(rpc_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_CTEST;OPTIMIZE" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE rpc_test_support ${arg_LIBRARIES})
  if(TARGET rpc_checked_core)
    target_link_libraries(${name} PRIVATE rpc_checked_core)
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(NOT arg_OPTIMIZE)
    target_compile_options(${name} PRIVATE -O0)
    target_precompile_headers(${name} REUSE_FROM rpc_test_headers)
  endif()
  if(NOT arg_NO_CTEST)
    rpc_add_test_command(${name} COMMAND ${name} LABELS ${arg_LABELS})
  endif()
endfunction()

# rpc_add_test_command(name COMMAND ... [LABELS ...])
# Exit status 77 means that a facility is missing. That is a skip, except in CI. The labels:
#   guest     boots QEMU, and is added only with RPC_GUEST_TESTS
#   process   starts programs or makes namespaces
#   plain     is not for a sanitizer: it measures the heap, or is slow to build and not the library's
#   sanitize  runs under ASan and UBSan; implied without the three above
#   threads   runs under TSan
function(rpc_add_test_command name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;LABELS")
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  if(NOT arg_LABELS MATCHES "guest|process|plain")
    list(APPEND arg_LABELS sanitize)
  endif()
  string(REGEX MATCHALL "TARGET_FILE:[^>]+" programs "${arg_COMMAND}")
  list(TRANSFORM programs REPLACE "TARGET_FILE:" "")
  list(GET arg_COMMAND 0 first_word)
  if(TARGET ${first_word})
    list(APPEND programs ${first_word})
  endif()
  foreach(label sanitize threads)
    if(label IN_LIST arg_LABELS AND programs)
      add_dependencies(rpc_${label}_tests ${programs})
    endif()
  endforeach()
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 300)
  if(RPC_SANITIZE MATCHES "thread")
    # A suppression needs names, and binutils comes with the compiler where LLVM's tools do not.
    find_program(RPC_ADDR2LINE addr2line REQUIRED)
    set(suppressions ${PROJECT_SOURCE_DIR}/tests/threads/tsan.supp)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
      "TSAN_OPTIONS=suppressions='${suppressions}':external_symbolizer_path='${RPC_ADDR2LINE}'")
  endif()
  if(NOT RPC_SKIP_IS_FAILURE)
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

option(RPC_SKIP_IS_FAILURE "Fail a test that lacks a facility, where it would be skipped" OFF)
option(RPC_GUEST_TESTS "Add the tests that boot QEMU, which take minutes" OFF)

add_subdirectory(c)
add_subdirectory(congestion)
add_subdirectory(lib)
add_subdirectory(packet)
add_subdirectory(process)
add_subdirectory(protobuf)
add_subdirectory(service)
add_subdirectory(services)
add_subdirectory(threads)
add_subdirectory(transports)
if(RPC_BUILD_PROGRAMS)
  add_subdirectory(apps)
  add_subdirectory(benchmarks)
  add_subdirectory(docs)
  add_subdirectory(package)
endif()
add_subdirectory(support)
add_subdirectory(behaviour)
add_subdirectory(channel)
add_subdirectory(scenarios)
add_subdirectory(security)
add_subdirectory(fuzz)
