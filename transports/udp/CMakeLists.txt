rpc_add_sources(udp receiver.cc sender.cc socket.cc socket_table.cc udp_transport.cc)
