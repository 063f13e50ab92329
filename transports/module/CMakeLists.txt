target_sources(rpc_support PRIVATE module.cc)
rpc_add_part(rpc_module_imports OBJECT EXCLUDE_FROM_ALL imports.cc)
