add_executable(c_test c_test.c)
target_link_libraries(c_test PRIVATE librpc::rpc)
target_compile_options(c_test PRIVATE -Wpedantic -Wconversion)
set_target_properties(c_test PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
rpc_add_test_command(c_test COMMAND c_test LABELS threads)

# Python cannot load a sanitized library. This one stands in for librpc.so in a static build.
if(NOT RPC_SANITIZE)
  file(CONFIGURE OUTPUT empty.c CONTENT "")
  add_library(rpc_for_ctypes MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_libraries(rpc_for_ctypes PRIVATE -Wl,--whole-archive rpc -Wl,--no-whole-archive)
  rpc_add_test_command(ctypes LABELS process
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/ctypes_test.py $<TARGET_FILE:rpc_for_ctypes>)
endif()
