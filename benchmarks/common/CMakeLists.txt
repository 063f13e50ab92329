add_library(rpc_bench_common STATIC child.cc)
target_compile_options(rpc_bench_common PRIVATE -O0)
