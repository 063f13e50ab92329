# tests/full/run has the other ways to use the library. A sanitized one needs its user's flags, and
# a device transport needs its settings.
if(RPC_INSTALL AND RPC_TRANSPORT_MODULES AND NOT RPC_SANITIZE AND RPC_TRANSPORT MATCHES "udp|shm")
  rpc_add_test_command(installed_package LABELS process
    COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
            ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh find_package ${PROJECT_BINARY_DIR} blocks)
endif()
