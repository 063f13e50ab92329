rpc_add_part(rpc_verbs OBJECT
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
  reader_queue_pair.cc
  receive_queue.cc
  reliable_queue_pair.cc
  send_queue.cc
  sender_queue_pair.cc
  verbs_transport.cc)
target_link_libraries(rpc_verbs PRIVATE PkgConfig::RPC_VERBS)

if(RPC_TRANSPORT_MODULES AND NOT RPC_TRANSPORT MATCHES "roce|infiniband")
  rpc_add_module(verbs rpc_verbs PkgConfig::RPC_VERBS)
  target_sources(rpc PRIVATE stub.cc)
else()
  target_sources(rpc PRIVATE $<TARGET_OBJECTS:rpc_verbs>)
  target_link_libraries(rpc PRIVATE PkgConfig::RPC_VERBS)
endif()
