set(RPC_WITH_RAFT AUTO CACHE STRING
  "Build rpc-smr, which needs libraft and SQLite: AUTO, ON or OFF")
rpc_optional_module(RPC_WITH_RAFT RPC_RAFT raft>=0.15)
rpc_optional_module(RPC_WITH_RAFT RPC_SQLITE sqlite3)
if(NOT RPC_RAFT_FOUND OR NOT RPC_SQLITE_FOUND)
  return()
endif()

add_library(rpc_smr STATIC
  bench.cc client.cc data_directory.cc database.cc disk_thread.cc joiner.cc journal.cc peers.cc
  raft_io.cc raft_message.cc raft_node.cc replica.cc sqlite.cc state_machine.cc)
target_link_libraries(rpc_smr
  PUBLIC rpc_app_common absl::btree absl::str_format Threads::Threads
  PRIVATE PkgConfig::RPC_RAFT PkgConfig::RPC_SQLITE)
rpc_add_app(rpc-smr rpc_smr)
