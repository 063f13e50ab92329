rpc_add_test(rpc-conformance NO_CTEST OPTIMIZE SOURCES call_test.cc datagram_test.cc fabric.cc
  LIBRARIES rpc_test_bodies)

# rpc_add_conformance_test(name VARIABLE=value...) runs it as fabric.h describes.
function(rpc_add_conformance_test name)
  rpc_add_test_command(conformance_${name}
    COMMAND ${CMAKE_COMMAND} -E env ${ARGN} $<TARGET_FILE:rpc-conformance>)
  if(RPC_SANITIZE MATCHES "thread" AND NOT name STREQUAL "sim")
    rpc_add_test_command(conformance_${name}_threads LABELS threads
      COMMAND ${CMAKE_COMMAND} -E env ${ARGN} $<TARGET_FILE:rpc-conformance> [threads])
  endif()
endfunction()

# The same for the calls alone, with encryption.
function(rpc_add_psk_conformance_test name)
  rpc_add_test_command(conformance_${name}_psk
    COMMAND ${CMAKE_COMMAND} -E env LIBRPC_SECURITY=psk ${ARGN} $<TARGET_FILE:rpc-conformance> [call])
endfunction()

rpc_add_conformance_test(sim LIBRPC_TRANSPORT=sim)
