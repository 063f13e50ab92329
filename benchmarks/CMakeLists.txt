add_subdirectory(peers)
add_subdirectory(micro)
add_subdirectory(rpc-bench)
add_subdirectory(interference)
