# Parsing the headers below takes most of the time to compile a small file, so it is done once for
# each set of flags. A target whose files have flags of their own must set DISABLE_PRECOMPILE_HEADERS.

set(rpc_common_headers
  <absl/container/flat_hash_map.h> <absl/functional/any_invocable.h> <absl/status/statusor.h>
  <algorithm> <chrono> <deque> <functional> <map> <memory> <mutex> <span> <variant> <vector>)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")

function(rpc_precompile_for target)
  foreach(property TYPE SOURCES COMPILE_OPTIONS COMPILE_DEFINITIONS LINK_LIBRARIES
                   POSITION_INDEPENDENT_CODE PRECOMPILE_HEADERS PRECOMPILE_HEADERS_REUSE_FROM
                   DISABLE_PRECOMPILE_HEADERS)
    get_property(${property} TARGET ${target} PROPERTY ${property})
  endforeach()
  if(NOT TYPE MATCHES "EXECUTABLE|STATIC|OBJECT" OR NOT SOURCES MATCHES "\\.cc" OR PRECOMPILE_HEADERS
     OR PRECOMPILE_HEADERS_REUSE_FROM OR DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  # DPDK adds -march to the flags.
  if(LINK_LIBRARIES MATCHES "RPC_DPDK|rpc_dpdk_flags")
    return()
  endif()

  # A compiler refuses a precompiled header if any of these differ.
  list(FILTER COMPILE_OPTIONS INCLUDE REGEX "-O[0-3]")
  set(optimization "")
  list(POP_BACK COMPILE_OPTIONS optimization)
  set(assertions "")
  if(RPC_ASSERTIONS IN_LIST COMPILE_DEFINITIONS OR rpc_checked_core IN_LIST LINK_LIBRARIES)
    set(assertions ${rpc_assertions})
  endif()
  string(MD5 flags "${optimization} ${assertions} ${POSITION_INDEPENDENT_CODE}")

  set(headers rpc_headers_${flags})
  if(NOT TARGET ${headers})
    add_library(${headers} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
    target_compile_options(${headers} PRIVATE ${optimization})
    target_compile_definitions(${headers} PRIVATE ${assertions})
    target_link_libraries(${headers} PRIVATE absl::any_invocable absl::flat_hash_map absl::statusor)
    target_precompile_headers(${headers} PRIVATE ${rpc_common_headers})
    set_target_properties(${headers} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF
      POSITION_INDEPENDENT_CODE "${POSITION_INDEPENDENT_CODE}")
    add_dependencies(rpc_generated_sources ${headers})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${headers})
endfunction()

function(rpc_precompile_under directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    rpc_precompile_for(${target})
  endforeach()
  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    rpc_precompile_under(${subdirectory})
  endforeach()
endfunction()

rpc_precompile_under(${PROJECT_SOURCE_DIR})
