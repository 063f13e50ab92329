# DPDK's compile flags, -march among them, apply to these files and to no others.
rpc_add_part(rpc_dpdk OBJECT
  arp.cc
  arp_network.cc
  asymmetric_rw_lock.cc
  config.cc
  devargs.cc
  dma_mapping.cc
  driver.cc
  eal.cc
  flow_rule.cc
  frame.cc
  idle_waiter.cc
  kernel_interface.cc
  mbuf_pool.cc
  network.cc
  nic_drivers.cc
  pci.cc
  port.cc
  port_network.cc
  receiver.cc
  rx_backlog.cc
  sender.cc
  transport.cc
  virtual_switch.cc
  zero_copy_tx.cc
)
rpc_add_part(rpc_memif OBJECT
  memif/local_network.cc
  memif/mappings.cc
  memif/memif_link.cc
  memif/memif_wire.cc
  memif/open.cc
  memif/unix_socket.cc
)

# What the transport and its tests compile with. The headers of DPDK break the aliasing rules.
add_library(rpc_dpdk_flags INTERFACE)
target_link_libraries(rpc_dpdk_flags INTERFACE PkgConfig::RPC_DPDK)
target_compile_definitions(rpc_dpdk_flags INTERFACE ALLOW_EXPERIMENTAL_API)
target_compile_options(rpc_dpdk_flags INTERFACE -fno-strict-aliasing)

foreach(target rpc_dpdk rpc_memif)
  target_link_libraries(${target} PRIVATE rpc_dpdk_flags)
  # One translation unit: the data path is inlined across files, and DPDK's headers are read once.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

if(RPC_TRANSPORT_MODULES AND NOT RPC_TRANSPORT STREQUAL "dpdk")
  # The memif module calls into the dpdk module.
  set_target_properties(rpc_dpdk rpc_memif PROPERTIES CXX_VISIBILITY_PRESET default)
  rpc_add_module(dpdk rpc_dpdk rpc_dpdk_flags)
  target_sources(rpc_dpdk_module PRIVATE memif/stub.cc)
  rpc_add_module(memif rpc_memif rpc_dpdk_module rpc_dpdk_flags)
  target_sources(rpc PRIVATE stub.cc)
else()
  target_sources(rpc PRIVATE $<TARGET_OBJECTS:rpc_dpdk> $<TARGET_OBJECTS:rpc_memif>)
  # Libraries by path, since the pkg-config target would pass its flags on.
  set(libraries ${RPC_DPDK_LINK_LIBRARIES})
  list(FILTER libraries INCLUDE REGEX "rte_(eal|ethdev|log|mbuf|mempool|net|pci|ring)(\\.[a-z]+)?$")
  target_link_libraries(rpc PRIVATE ${libraries})
endif()
