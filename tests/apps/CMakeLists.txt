# Runs this directory's end_to_end.sh on each transport that needs no device.
function(rpc_add_app_test app)
  set(transports udp shm)
  if(RPC_DPDK_FOUND)
    list(APPEND transports dpdk)
  endif()
  foreach(transport IN LISTS transports)
    rpc_add_test_command(${app}-${transport} LABELS process
      COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.sh $<TARGET_FILE:rpc-${app}> ${transport})
  endforeach()
endfunction()

add_subdirectory(call)
add_subdirectory(info)
add_subdirectory(kv)
add_subdirectory(smr)

if(TARGET rpc-smr)
  set(smr $<TARGET_FILE:rpc-smr>)
endif()
rpc_add_test_command(apps_across_hosts LABELS process
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/across_hosts.sh $<TARGET_FILE:rpc-kv> ${smr})
