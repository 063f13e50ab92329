add_library(rpc_fuzz_target OBJECT datagram_target.cc tls_peer.cc)
target_link_libraries(rpc_fuzz_target
  PUBLIC rpc_test_bodies rpc_test_credentials rpc_test_datagrams PkgConfig::RPC_OPENSSL)

rpc_add_test(fuzz_replay_test SOURCES replay_test.cc LIBRARIES rpc_fuzz_target)
target_compile_definitions(fuzz_replay_test PRIVATE
  RPC_FUZZ_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus.txt")

if(RPC_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(datagram_fuzzer)
  target_link_libraries(datagram_fuzzer PRIVATE rpc_fuzz_target)
  target_link_options(datagram_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
