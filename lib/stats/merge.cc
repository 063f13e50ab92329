#include <algorithm>
#include <functional>

#include "librpc/stats.h"

namespace rpc {
namespace {

void add(Outcomes& sum, const Outcomes& more) {
  std::ranges::transform(sum.counts, more.counts, sum.counts.begin(), std::plus());
  sum.latency.merge(more.latency);
}

}  // namespace

void EndpointStats::merge(const EndpointStats& other) {
  for (const CounterSpec& spec : counter_specs())
    counters.*spec.field += other.counters.*spec.field;
  call_latency.merge(other.call_latency);
  rtt.merge(other.rtt);
  for (const MethodStats& method : other.methods) {
    auto sum = std::ranges::lower_bound(methods, method.id, {}, &MethodStats::id);
    if (sum == methods.end() || sum->id != method.id) sum = methods.insert(sum, {.id = method.id});
    if (sum->name.empty()) sum->name = method.name;
    add(sum->calls, method.calls);
    add(sum->requests, method.requests);
  }
}

}  // namespace rpc
