# A module cannot share a static Abseil with the program.
get_target_property(abseil_type absl::status TYPE)
if(NOT abseil_type STREQUAL "SHARED_LIBRARY")
  set(RPC_TRANSPORT_MODULES OFF)
  set(RPC_TRANSPORT_MODULES OFF PARENT_SCOPE)
endif()
add_subdirectory(module)

add_subdirectory(sim)
add_subdirectory(udp)
add_subdirectory(shm)
set(available udp shm)

if(RPC_DPDK_FOUND)
  add_subdirectory(dpdk)
  list(APPEND available dpdk)
endif()

if(RPC_VERBS_FOUND)
  add_subdirectory(verbs)
  list(APPEND available roce infiniband)
endif()

if(NOT RPC_TRANSPORT IN_LIST available)
  list(JOIN available ", " names)
  message(FATAL_ERROR "RPC_TRANSPORT is '${RPC_TRANSPORT}', but this build has only: ${names}. "
                      "dpdk needs libdpdk-dev; roce and infiniband need libibverbs-dev.")
endif()

# CMake puts a link directory into a program's RUNPATH, where it then finds the modules.
get_property(modules GLOBAL PROPERTY RPC_MODULES)
if(modules AND NOT BUILD_SHARED_LIBS)
  target_link_directories(rpc INTERFACE
    $<BUILD_INTERFACE:${rpc_library_directory}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}>)
endif()

target_sources(rpc PRIVATE drivers.cc)
set_property(SOURCE drivers.cc TARGET_DIRECTORY rpc PROPERTY COMPILE_DEFINITIONS
  RPC_DEFAULT_TRANSPORT="${RPC_TRANSPORT}"
  RPC_HAS_DPDK=$<BOOL:${RPC_DPDK_FOUND}>
  RPC_HAS_VERBS=$<BOOL:${RPC_VERBS_FOUND}>)

# What programs link.
add_library(rpc_api INTERFACE)
target_link_libraries(rpc_api INTERFACE rpc_sim rpc)
if(NOT BUILD_SHARED_LIBS)
  # The C compiler does not link the C++ runtime by itself.
  target_link_libraries(rpc_api INTERFACE "$<$<LINK_LANGUAGE:C>:${rpc_cxx_runtime}>")
endif()
set_target_properties(rpc_api PROPERTIES EXPORT_NAME rpc)
add_library(librpc::rpc ALIAS rpc_api)
