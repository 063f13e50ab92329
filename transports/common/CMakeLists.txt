target_sources(rpc PRIVATE
  datagram_socket.cc host_port.cc interfaces.cc local_routes.cc placement.cc resolver.cc
  socket_address.cc)
