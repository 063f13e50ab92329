# Installs the library, its modules and the manual. Each component is a .deb: see debian.cmake.
# The programs install themselves, as the component "tools".
include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/pkg_config.cmake)

# What a consumer of the static library must link, as PREFIX=module for each PkgConfig::PREFIX.
get_target_property(library_type rpc TYPE)
set(modules RPC_OPENSSL=openssl RPC_SODIUM=libsodium)
if(RPC_VERBS_FOUND AND NOT TARGET rpc_verbs_module)
  list(APPEND modules RPC_VERBS=libibverbs)
endif()
if(library_type STREQUAL "STATIC_LIBRARY")
  list(TRANSFORM modules REPLACE ".*=" "" OUTPUT_VARIABLE private_modules)
  list(APPEND private_modules spdlog)
endif()

set(generated ${PROJECT_BINARY_DIR}/package)
configure_file(${CMAKE_CURRENT_LIST_DIR}/librpc-config.cmake.in ${generated}/librpc-config.cmake @ONLY)
write_basic_package_version_file(${generated}/librpc-config-version.cmake
  COMPATIBILITY SameMajorVersion)
rpc_write_pkg_config(${generated}/librpc.pc "${private_modules}")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/librpc)
install(TARGETS rpc rpc_sim rpc_api EXPORT librpc-targets
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(DIRECTORY include/librpc TYPE INCLUDE)
install(EXPORT librpc-targets NAMESPACE librpc:: DESTINATION ${package_directory})
install(FILES ${generated}/librpc-config.cmake ${generated}/librpc-config-version.cmake
  cmake/librpc-generate.cmake DESTINATION ${package_directory})
install(FILES ${generated}/librpc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

get_property(transport_modules GLOBAL PROPERTY RPC_MODULES)
foreach(name IN LISTS transport_modules)
  install(TARGETS rpc_${name}_module LIBRARY COMPONENT ${name} NAMELINK_SKIP)
endforeach()

if(TARGET protoc-gen-librpc)
  # Its own export, since a package that names a missing program cannot be loaded.
  install(TARGETS protoc-gen-librpc EXPORT librpc-protobuf-targets COMPONENT protobuf)
  install(EXPORT librpc-protobuf-targets NAMESPACE librpc:: DESTINATION ${package_directory}
    COMPONENT protobuf)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME manual)
install(FILES LICENSE TYPE DOC)
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC)
# What the manual links to outside docs/, at the same relative paths.
install(FILES benchmarks/rpc-bench/report.schema.json
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/benchmarks/rpc-bench)
install(DIRECTORY benchmarks/rpc-bench/sweeps DESTINATION ${CMAKE_INSTALL_DOCDIR}/benchmarks/rpc-bench)
install(FILES benchmarks/peers/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/benchmarks/peers)
install(FILES tests/fuzz/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/tests/fuzz)
install(FILES tests/lab/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/tests/lab)
install(DIRECTORY apps/hello DESTINATION ${CMAKE_INSTALL_DOCDIR}/apps FILES_MATCHING PATTERN *.cc)

if(PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
endif()
