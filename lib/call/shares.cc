#include "lib/call/shares.h"

#include "lib/base/text.h"

namespace rpc::detail {

void HoldBackLog::add(const Link& link, std::string_view setting) {
  const LinkContext& context = link.context();
  ++context.counters.requests_held_back;
  if (!limiter_.allow(context.clock.now())) return;
  log(LogLevel::kWarning, concat(context.transport.describe(link.route()), " has all of ", setting,
                                 " that it can get for now, so its further calls wait"));
}

}  // namespace rpc::detail
