# How the parts of the library are compiled and linked.

# Options and counters may gain fields in a minor release, which keeps source compatibility only.
set(rpc_soversion ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(rpc_library_directory ${PROJECT_BINARY_DIR}/lib)
set(rpc_cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER rpc_cxx_runtime INCLUDE REGEX "c\\+\\+|^m$")

if(BUILD_SHARED_LIBS AND RPC_BUILD_TESTS)
  message(FATAL_ERROR "The tests use what a shared librpc hides. "
                      "Set RPC_BUILD_TESTS=OFF or BUILD_SHARED_LIBS=OFF.")
endif()

# The installed programs find the shared objects wherever the prefix is.
if(NOT DEFINED CMAKE_INSTALL_RPATH)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(CMAKE_INSTALL_RPATH "$ORIGIN/${to_library}")
endif()

# rpc_add_part(target [OBJECT|STATIC|SHARED] source...) is add_library with the library's flags.
function(rpc_add_part target)
  add_library(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    ARCHIVE_OUTPUT_DIRECTORY ${rpc_library_directory})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE
    absl::any_invocable absl::bind_front absl::btree absl::cleanup absl::flat_hash_map
    absl::flat_hash_set absl::function_ref absl::inlined_vector absl::node_hash_map absl::statusor
    absl::str_format absl::strings Threads::Threads ${CMAKE_DL_LIBS})
  # Otherwise position-independent code cannot inline one of its own functions into another.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  # Pairing neighbouring stores takes more instructions than it saves, and a wide load of fields
  # that were just stored stalls the processor.
  target_compile_options(${target} PRIVATE -fno-tree-slp-vectorize)
  if(RPC_SANITIZE MATCHES "address")
    # Unoptimized, it would take minutes over the simulated tests.
    target_compile_options(${target} PRIVATE $<$<CONFIG:Debug>:-O1>)
  endif()
endfunction()

# Gives a shared object its version and its list of exports. It finds the modules beside itself.
function(rpc_set_shared_properties target exports)
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${rpc_soversion} LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${rpc_library_directory} BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--as-needed)
  if(NOT RPC_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# rpc_add_module(name objects [library...]) makes librpc-<name>.so: see transports/module/module.h.
function(rpc_add_module name objects)
  set(target rpc_${name}_module)
  set(folder ${PROJECT_SOURCE_DIR}/transports/module)
  rpc_add_part(${target} SHARED $<TARGET_OBJECTS:${objects}> $<TARGET_OBJECTS:rpc_support>
    $<TARGET_OBJECTS:rpc_module_imports>)
  target_link_libraries(${target} PRIVATE ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME rpc-${name})
  rpc_set_shared_properties(${target} ${folder}/exports.map)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  add_dependencies(rpc ${target})
  set_property(GLOBAL APPEND PROPERTY RPC_MODULES ${name})
endfunction()

# rpc_add_sources(group source...) adds files to the library, which a unity build joins by group.
function(rpc_add_sources group)
  target_sources(rpc PRIVATE ${ARGN})
  if(CMAKE_UNITY_BUILD)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY rpc PROPERTIES UNITY_GROUP ${group})
  endif()
endfunction()
