// Gathers what the parts of an endpoint have counted.
#include <map>
#include <utility>

#include "lib/endpoint/event_loop.h"

namespace rpc::detail {

Counters EventLoop::counters() {
  CallContext& context = engine_.context();
  Counters counters = context.counters;
  counters.calls_started = context.calls.started();
  counters.calls_succeeded = context.call_tally.successes();
  counters.pending_calls = context.calls.pending();
  counters.requests_handled = dispatcher_.requests_handled();
  counters.pending_requests = dispatcher_.pending_requests();
  counters.receive_budget_used_bytes = context.budget.used_bytes();
  const TransportCounters transport = transport_.counters();
  counters.receive_overruns = transport.receive_overruns;
  counters.receive_errors = transport.receive_errors;
  counters.send_drops += transport.send_drops;
  counters.zero_copy_sends = transport.zero_copy_sends;
  counters.cooperative_copy_bytes = transport.cooperative_copy_bytes;
  BufferPool& pool = context.pool;
  pool.collect();
  counters.buffers_in_use = pool.blocks_in_use();
  counters.pool_bytes = pool.mapped_bytes();
  counters.pool_hugepage_bytes = pool.hugepage_bytes();
  return counters;
}

EndpointStats EventLoop::stats() {
  EndpointStats stats{counters(), {}, engine_.multiplexer().context().rtt};
  std::map<MethodId, MethodStats> methods;
  context().call_tally.for_each([&](MethodId id, const Outcomes& calls) {
    methods[id].calls = calls;
    stats.call_latency.merge(calls.latency);
  });
  dispatcher_.for_each_outcome(
      [&](MethodId id, Outcomes requests) { methods[id].requests = std::move(requests); });
  for (auto& [id, method] : methods) {
    method.id = id;
    method.name = context().method_names.find(id).name;
    stats.methods.push_back(std::move(method));
  }
  return stats;
}

}  // namespace rpc::detail
