rpc_add_test(security_test
  SOURCES
    credentials_test.cc
    defaults_test.cc
    handshake_test.cc
    on_path_test.cc
    packet_protection_test.cc
    tls_session_test.cc
  LIBRARIES rpc_testbed rpc_test_credentials PkgConfig::RPC_OPENSSL)

# The cipher of other processors, whichever this build uses. It is linked ahead of the library's.
rpc_add_test(openssl_cipher_test
  SOURCES packet_protection_test.cc ${PROJECT_SOURCE_DIR}/lib/security/aes_gcm_openssl.cc
  LIBRARIES rpc_test_datagrams PkgConfig::RPC_OPENSSL)
