target_sources(rpc PRIVATE receiver.cc sender.cc socket.cc socket_table.cc udp_transport.cc)
