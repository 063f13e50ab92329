include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(common)
add_subdirectory(peers)
add_subdirectory(micro)
add_subdirectory(rpc-bench)
add_subdirectory(interference)
