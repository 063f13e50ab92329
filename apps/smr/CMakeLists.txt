set(RPC_WITH_RAFT AUTO CACHE STRING
  "Build rpc-smr, which needs libraft and SQLite: AUTO, ON or OFF")
rpc_optional_module(RPC_WITH_RAFT RPC_RAFT raft>=0.15)
rpc_optional_module(RPC_WITH_RAFT RPC_SQLITE sqlite3)
if(NOT RPC_RAFT_FOUND OR NOT RPC_SQLITE_FOUND)
  return()
endif()
# From 0.18, libraft completes commands only from its own libuv event loop, which is not used here.
if(RPC_RAFT_VERSION VERSION_GREATER_EQUAL 0.18)
  set(problem "rpc-smr needs libraft 0.15 to 0.17, but found ${RPC_RAFT_VERSION}")
  if(NOT RPC_WITH_RAFT STREQUAL "AUTO")
    message(FATAL_ERROR "${problem}. Install one of those, or set RPC_WITH_RAFT=OFF.")
  endif()
  message(WARNING "${problem}, so it is left out.")
  return()
endif()

add_library(rpc_smr STATIC
  bench.cc client.cc data_directory.cc database.cc disk_thread.cc joiner.cc journal.cc peers.cc
  raft_io.cc raft_message.cc raft_node.cc replica.cc sqlite.cc state_machine.cc)
target_link_libraries(rpc_smr
  PUBLIC rpc_app_common absl::btree absl::str_format Threads::Threads
  PRIVATE PkgConfig::RPC_RAFT PkgConfig::RPC_SQLITE)
rpc_add_app(rpc-smr rpc_smr)
