include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(info)
add_subdirectory(hello)
add_subdirectory(common)
add_subdirectory(call)
add_subdirectory(kv)
add_subdirectory(smr)
