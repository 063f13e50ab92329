rpc_add_app(rpc-call rpc_app_common)
target_link_libraries(rpc-call PRIVATE absl::str_format absl::time)
