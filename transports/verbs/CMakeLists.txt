target_sources(rpc PRIVATE
  address.cc
  address_exchange.cc
  address_handles.cc
  completion_queue.cc
  device.cc
  direct_transfers.cc
  driver.cc
  parked_packets.cc
  port.cc
  port_choice.cc
  queue_pair.cc
  reader_pair.cc
  receive_queue.cc
  reliable_pair.cc
  send_queue.cc
  sender_pair.cc
  verbs_transport.cc)
target_link_libraries(rpc PRIVATE PkgConfig::RPC_VERBS)
