# Stateless helpers, of which each transport module has a copy too.
rpc_add_part(rpc_support OBJECT
  diagnostics/host_checks.cc
  diagnostics/sysfs.cc
  memory/region.cc
  net/datagram_socket.cc
  net/host_port.cc
  net/interfaces.cc
  net/local_routes.cc
  net/placement.cc
  net/resolver.cc
  net/socket_address.cc
  settings/reading.cc
)

# The transports add their sources to this target from their own directories.
rpc_add_part(rpc $<TARGET_OBJECTS:rpc_support>)
rpc_add_sources(base
  base/fork_safe_mutex.cc
  base/log.cc
  base/metadata.cc
  base/status.cc
  base/task.cc
  base/version.cc
  diagnostics/diagnostics.cc
  memory/buffer_pool.cc
  memory/memory_registry.cc
  memory/msgbuf.cc
  memory/piece_list.cc
  settings/quantity.cc
  settings/settings.cc
  settings/specs.cc
  settings/spelling.cc
  stats/counters.cc
  stats/histogram.cc
  stats/merge.cc
  stats/prometheus.cc
)

# A call passes through all of these, so they are compiled as one unit and inline into each other.
set(call_path
  call/call.cc
  call/call_context.cc
  call/callee.cc
  call/caller.cc
  call/caller_shedding.cc
  call/caller_waiting.cc
  call/connection_coalescing.cc
  call/connection_frames.cc
  call/connection_transfers.cc
  call/engine.cc
  call/inbound_message.cc
  call/outbound_message.cc
  call/transfer_shedder.cc
  congestion/send_control.cc
  endpoint/dispatcher.cc
  endpoint/dispatcher_admission.cc
  endpoint/dispatcher_answers.cc
  endpoint/event_loop.cc
  endpoint/request.cc
  endpoint/session.cc
  packet/link.cc
  packet/link_sharing.cc
  service/channel.cc
)
# These share the same heavy headers, which are then parsed once.
set(session_path
  call/connection.cc
  call/direct_transfer.cc
  call/error_body.cc
  call/receive_budget.cc
  call/shares.cc
  call/stream_flow.cc
  endpoint/call_setup.cc
  endpoint/call_target.cc
  endpoint/drain.cc
  endpoint/endpoint.cc
  endpoint/endpoint_group.cc
  endpoint/event_loop_stats.cc
  endpoint/mailbox.cc
  endpoint/registered_memory.cc
  endpoint/request_queue.cc
  endpoint/response.cc
  endpoint/scheduler.cc
  endpoint/security_setup.cc
  endpoint/session_registry.cc
  endpoint/setup.cc
  endpoint/stream.cc
  endpoint/stream_state.cc
  endpoint/stream_state_reading.cc
  endpoint/stream_state_waiting.cc
  endpoint/stream_state_writing.cc
  endpoint/submission.cc
  endpoint/waiter.cc
  endpoint/worker_pool.cc
  packet/acceptor.cc
  packet/candidates.cc
  packet/crypto_stream.cc
  packet/dialer.cc
  packet/key_exchange.cc
  packet/link_lifetime.cc
  packet/link_path.cc
  packet/pieces.cc
  packet/multiplexer.cc
  packet/packet_protection.cc
  packet/received_packets.cc
  packet/secrets.cc
  packet/security_policy.cc
  packet/send_buffer.cc
  packet/sent_packets.cc
  packet/session_distributor.cc
  packet/tx_queue.cc
  time/clock.cc
)
set(service
  service/backend.cc
  service/backend_set.cc
  service/balancer.cc
  service/builtins.cc
  service/channel_call.cc
  service/channel_core.cc
  service/channel_thread.cc
  service/server.cc
  service/server_core.cc
  service/server_endpoints.cc
  service/server_loop.cc
  service/server_machine.cc
  service/server_shard.cc
  service/server_stats.cc
  service/target_list.cc
)
target_sources(rpc PRIVATE ${service})
set_source_files_properties(${service} PROPERTIES UNITY_GROUP service)
set(c_api c/body.cc c/boundary.cc c/calling.cc c/request.cc c/serving.cc)
target_sources(rpc PRIVATE ${c_api})
set_source_files_properties(${c_api} PROPERTIES UNITY_GROUP c_api)
set(controllers congestion/algorithms.cc congestion/dcqcn.cc congestion/swift.cc congestion/timely.cc)
set(security
  security/credential_file.cc
  security/credentials.cc
  security/secret.cc
  security/tls_context.cc
  security/tls_session.cc
)
# The cipher is an object of its own, so that a test can link the other in its place.
set(cipher security/aes_gcm_openssl.cc)
if(RPC_WITH_IPSEC_MB AND RPC_IPSEC_MB_LIBRARY)
  set(cipher security/aes_gcm_ipsec_mb.cc)
  target_link_libraries(rpc PRIVATE ${RPC_IPSEC_MB_LIBRARY})
endif()
target_sources(rpc PRIVATE ${call_path} ${session_path} ${controllers} ${security} ${cipher})
set_source_files_properties(${cipher} PROPERTIES UNITY_GROUP cipher)
set_source_files_properties(${security} PROPERTIES UNITY_GROUP security)
set_source_files_properties(${controllers} PROPERTIES UNITY_GROUP controllers)
set_source_files_properties(${call_path} PROPERTIES UNITY_GROUP call_path)
set_source_files_properties(${session_path} PROPERTIES UNITY_GROUP session_path)
set_target_properties(rpc PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

target_compile_features(rpc PUBLIC cxx_std_20)
target_compile_definitions(rpc PRIVATE RPC_VERSION="${PROJECT_VERSION}")
target_include_directories(rpc PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(rpc
  PUBLIC absl::any_invocable absl::function_ref absl::status absl::statusor
  PRIVATE spdlog::spdlog PkgConfig::RPC_OPENSSL PkgConfig::RPC_SODIUM)
set_target_properties(rpc PROPERTIES EXPORT_NAME core)
if(BUILD_SHARED_LIBS)
  rpc_set_shared_properties(rpc ${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()

# Tests link these objects ahead of the library, so they run the core with its assertions on while
# the benchmarks of the same build run without them.
if(RPC_BUILD_TESTS AND NOT RPC_SANITIZE)
  add_library(rpc_checked_core OBJECT ${call_path} ${session_path})
  set_target_properties(rpc_checked_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_definitions(rpc_checked_core PUBLIC ${rpc_assertions})
  target_compile_options(rpc_checked_core PRIVATE $<$<CONFIG:Release>:-O1>)
  target_include_directories(rpc_checked_core PRIVATE $<TARGET_PROPERTY:rpc,INCLUDE_DIRECTORIES>)
  target_link_libraries(rpc_checked_core PRIVATE $<TARGET_PROPERTY:rpc,LINK_LIBRARIES>)
endif()
