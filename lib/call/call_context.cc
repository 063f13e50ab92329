#include "lib/call/call_context.h"

#include "lib/call/connection.h"

namespace rpc::detail {

CallContext::CallContext(const CallConfig& call_config, const Clock& endpoint_clock, Alarm& alarm,
                         BufferPool& buffer_pool, SessionObserver& session_observer,
                         Transport& transport, bool allows_direct)
    : clock(endpoint_clock),
      calls(call_config.max_pending_calls),
      pool(buffer_pool),
      config(call_config),
      upcalls(alarm),
      observer(session_observer),
      inbound_slots(config.max_inbound_slots),
      unpooled_bytes(pool.limit_bytes()),
      budget(config.receive_budget_bytes, config.receive_window_bytes, counters, alarm),
      registry(transport),
      direct(allows_direct ? transport.direct_transfers() : nullptr),
      callers(&alarm),
      deadlines(&alarm) {}

CallContext::~CallContext() = default;

KeySources CallContext::key_sources(Link& link) const {
  return {pool, registry, Connection::of(link).serial()};
}

}  // namespace rpc::detail
