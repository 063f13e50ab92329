# Writes librpc.pc. It lists libraries and has no Requires line, through which the compiler flags
# of DPDK and Abseil would reach the consumer.
function(rpc_write_pkg_config output private_modules)
  get_target_property(linked rpc INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "absl::[a-z_]+" modules "${linked}")
  list(TRANSFORM modules REPLACE "::" "_")
  pkg_check_modules(RPC_PC REQUIRED QUIET ${modules} ${private_modules})
  pkg_check_modules(RPC_PC_HEADERS REQUIRED QUIET absl_status)
  string(REGEX MATCHALL "/[^;>]+\\.(so|a)" libraries "${linked}")
  list(APPEND libraries ${RPC_PC_LDFLAGS})
  if(NOT BUILD_SHARED_LIBS)
    # The runtime is for C programs, and the path is where a program finds the transport modules.
    list(TRANSFORM rpc_cxx_runtime PREPEND -l OUTPUT_VARIABLE runtime)
    list(APPEND libraries ${runtime} "-Wl,-rpath,\${libdir}")
  endif()
  list(JOIN libraries " " pc_libs)
  list(TRANSFORM RPC_PC_HEADERS_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE pc_cflags)
  list(JOIN pc_cflags " " pc_cflags)

  # Relative paths let the installed tree move.
  set(prefix ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${prefix})
  string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
  file(RELATIVE_PATH prefix_to_libdir ${prefix} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH prefix_to_includedir ${prefix} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/librpc.pc.in ${output} @ONLY)
endfunction()
