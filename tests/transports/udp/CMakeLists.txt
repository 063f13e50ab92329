rpc_add_test(udp_test
  SOURCES addresses_test.cc local_peers_test.cc names_test.cc sandbox_test.cc udp_test.cc)
rpc_add_test_command(udp_in_namespace
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in_namespace.sh $<TARGET_FILE:udp_test> $<TARGET_FILE:rpc-conformance>
  LABELS process sanitize)

rpc_add_conformance_test(udp LIBRPC_TRANSPORT=udp)
rpc_add_psk_conformance_test(udp LIBRPC_TRANSPORT=udp)
rpc_add_conformance_test(udp_plain LIBRPC_TRANSPORT=udp LIBRPC_UDP_GSO=off LIBRPC_UDP_GRO=off
  LIBRPC_UDP_ECN=off LIBRPC_UDP_TIMESTAMPS=off LIBRPC_UDP_BUFFER_BYTES=212992)
