add_library(rpc_test_datagrams STATIC datagrams.cc)
target_include_directories(rpc_test_datagrams PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rpc_test_datagrams PUBLIC librpc::rpc)

add_library(rpc_test_credentials STATIC credentials.cc)
target_include_directories(rpc_test_credentials PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rpc_test_credentials PUBLIC librpc::rpc PRIVATE PkgConfig::RPC_OPENSSL)

add_library(rpc_test_bodies STATIC fake_direct.cc lent_memory.cc)
target_include_directories(rpc_test_bodies PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rpc_test_bodies PUBLIC librpc::rpc)
