target_sources(rpc PRIVATE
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
