# What rpc-call, rpc-kv and rpc-smr share.
add_library(rpc_app_common STATIC measurement.cc process.cc)
target_link_libraries(rpc_app_common PUBLIC librpc::rpc rpc_report absl::strings)

# rpc_add_app(name library): a program whose main.cc has nothing that must be fast.
function(rpc_add_app name library)
  add_executable(${name} main.cc)
  target_link_libraries(${name} PRIVATE ${library} CLI11::CLI11)
  # CLI11 is slow to optimize. But not -O0: the linker would prefer this file's copies of templates.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  install(TARGETS ${name})
endfunction()
