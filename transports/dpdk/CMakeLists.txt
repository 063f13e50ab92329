# DPDK's compile flags, -march among them, apply to these files and to no others.
add_library(rpc_dpdk OBJECT
  arp.cc
  arp_network.cc
  body_lender.cc
  config.cc
  devargs.cc
  dma_mapping.cc
  driver.cc
  eal.cc
  flow_rule.cc
  frame.cc
  gate.cc
  inbox.cc
  kernel_interface.cc
  local_network.cc
  mbuf_pool.cc
  memif_link.cc
  memif_wire.cc
  network.cc
  nic_drivers.cc
  pci.cc
  port.cc
  port_network.cc
  prefault.cc
  receiver.cc
  sender.cc
  sleeper.cc
  switchboard.cc
  transport.cc
  unix_socket.cc
)

# What the transport and its tests compile with. The headers of DPDK break the aliasing rules.
add_library(rpc_dpdk_flags INTERFACE)
target_link_libraries(rpc_dpdk_flags INTERFACE PkgConfig::RPC_DPDK)
target_compile_definitions(rpc_dpdk_flags INTERFACE ALLOW_EXPERIMENTAL_API)
target_compile_options(rpc_dpdk_flags INTERFACE -fno-strict-aliasing)

target_include_directories(rpc_dpdk PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rpc_dpdk PRIVATE
  rpc_dpdk_flags absl::cleanup absl::flat_hash_map absl::function_ref absl::statusor
  absl::str_format absl::strings)
target_compile_options(rpc_dpdk PRIVATE -fno-semantic-interposition)
set_target_properties(rpc_dpdk PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# One translation unit: the data path is inlined across its files, and DPDK's headers are read once.
set_target_properties(rpc_dpdk PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Libraries by path, since the pkg-config target would pass its flags on.
set(libraries ${RPC_DPDK_LINK_LIBRARIES})
list(FILTER libraries INCLUDE REGEX "rte_(eal|ethdev|log|mbuf|mempool|net|pci|ring)(\\.[a-z]+)?$")
target_link_libraries(rpc PRIVATE ${libraries})
target_sources(rpc PRIVATE $<TARGET_OBJECTS:rpc_dpdk>)
