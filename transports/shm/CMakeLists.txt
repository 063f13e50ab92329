rpc_add_sources(shm channel.cc control_socket.cc direct_read.cc direct_transfers.cc direct_write.cc
  invitation.cc peer_memory.cc peer_process.cc peers.cc poll_set.cc shared_file.cc
  shm_transport.cc)
