# The library with its headers and package files, as the component "library". Each program installs
# itself.
include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/pkg_config.cmake)

# What a consumer of the static library must link, as PREFIX=module for each PkgConfig::PREFIX.
get_target_property(library_type rpc TYPE)
set(modules RPC_OPENSSL=openssl RPC_SODIUM=libsodium)
if(RPC_VERBS_FOUND)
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

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/librpc)
install(TARGETS rpc EXPORT librpc-targets)
install(DIRECTORY include/librpc TYPE INCLUDE)
install(EXPORT librpc-targets NAMESPACE librpc:: DESTINATION ${package_directory})
install(FILES ${generated}/librpc-config.cmake ${generated}/librpc-config-version.cmake
  DESTINATION ${package_directory})
install(FILES ${generated}/librpc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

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

if(PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
endif()
