# An archive even beside a shared librpc, so that only a program that uses it contains it.
rpc_add_part(rpc_sim STATIC
  event_queue.cc
  fault_injector.cc
  host.cc
  link.cc
  network.cc
  nic.cc
  processor.cc
  sim_platform.cc
  sim_transport.cc
  switch.cc
  validation.cc
  worker.cc
)
target_link_libraries(rpc_sim PUBLIC rpc)
set_target_properties(rpc_sim PROPERTIES OUTPUT_NAME rpc-sim EXPORT_NAME sim)
