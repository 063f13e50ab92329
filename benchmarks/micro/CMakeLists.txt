add_executable(rpc-call-cost call_cost.cc)
target_link_libraries(rpc-call-cost PRIVATE librpc::rpc)

# These reach into the library, which a shared one does not allow.
find_package(benchmark QUIET)
if(benchmark_FOUND AND NOT BUILD_SHARED_LIBS)
  add_executable(rpc-micro micro.cc)
  target_link_libraries(rpc-micro PRIVATE librpc::rpc absl::flat_hash_map benchmark::benchmark)
endif()
