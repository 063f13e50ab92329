set(rpc_least_GNU 12)
set(rpc_least_Clang 16)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${rpc_least_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "librpc needs GCC ${rpc_least_GNU} or Clang ${rpc_least_Clang}, or later, but "
    "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. Set CXX to another, and configure anew.")
endif()

# Directory-wide settings, so that none of them reaches a project that includes this one.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra -Wshadow $<$<COMPILE_LANGUAGE:CXX>:-Wnon-virtual-dtor>)
if(RPC_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

# The library's own invariants, and the standard library's bounds checks.
set(rpc_assertions RPC_ASSERTIONS _GLIBCXX_ASSERTIONS)

if(RPC_SANITIZE)
  add_compile_definitions(${rpc_assertions})
  add_compile_options(-fsanitize=${RPC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RPC_SANITIZE})
endif()

# What clang-tidy needs before it can read every source.
add_custom_target(rpc_generated_sources)

# What protoc writes for messages is not ours to lint or to keep free of warnings.
function(rpc_mark_generated target)
  target_compile_options(${target} PRIVATE -w)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  get_target_property(generators ${target} MANUALLY_ADDED_DEPENDENCIES)
  add_dependencies(rpc_generated_sources ${generators})
endfunction()
