# One .deb for each component, so that a machine needs only the libraries of what it uses.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_PACKAGE_CONTACT "The librpc authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${rpc_library_directory})
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

# rpc_describe_deb(COMPONENT package description [component...]) ends with those that it needs.
macro(rpc_describe_deb component package description)
  set(CPACK_DEBIAN_${component}_PACKAGE_NAME ${package})
  set(CPACK_DEBIAN_${component}_DESCRIPTION ${description})
  set(CPACK_COMPONENT_${component}_DEPENDS ${ARGN})
endmacro()

if(BUILD_SHARED_LIBS)
  set(runtime runtime)
endif()
rpc_describe_deb(RUNTIME librpc${rpc_soversion} "The library, with the udp and shm transports.")
rpc_describe_deb(DEVELOPMENT librpc-dev "Headers, the simulator, and package files." ${runtime})
rpc_describe_deb(DPDK librpc-dpdk "The dpdk transport.")
rpc_describe_deb(MEMIF librpc-memif "The dpdk transport between processes, with no NIC." dpdk)
rpc_describe_deb(VERBS librpc-verbs "The roce and infiniband transports.")
rpc_describe_deb(PROTOBUF librpc-protobuf "The plugin for protoc." development)
rpc_describe_deb(TOOLS librpc-tools "The benchmarks and apps." ${runtime})
rpc_describe_deb(MANUAL librpc-doc "The manual.")

# No program's dependencies name these: headers, and drivers that are loaded at run time.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS libabsl-dev)
set(CPACK_DEBIAN_PROTOBUF_PACKAGE_DEPENDS "libprotobuf-dev, protobuf-compiler")
set(CPACK_DEBIAN_DPDK_PACKAGE_RECOMMENDS librte-meta-net)
set(CPACK_DEBIAN_MEMIF_PACKAGE_RECOMMENDS librte-meta-net)
set(CPACK_DEBIAN_VERBS_PACKAGE_RECOMMENDS ibverbs-providers)

# The package librpc, of release 0.1, has files of the same names as these do.
foreach(component DEVELOPMENT TOOLS MEMIF MANUAL)
  set(CPACK_DEBIAN_${component}_PACKAGE_CONFLICTS librpc)
  set(CPACK_DEBIAN_${component}_PACKAGE_REPLACES librpc)
endforeach()

include(CPack)
