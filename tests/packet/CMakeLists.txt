rpc_add_test(packet_test SOURCES
  link_test.cc
  liveness_test.cc
  received_packets_test.cc
  runs_test.cc
  send_buffer_test.cc
  sent_packets_test.cc
  slow_sends_test.cc)
