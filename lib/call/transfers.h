// The long messages of one session.
#pragma once

#include <memory>

#include "lib/call/inbound_message.h"
#include "lib/call/outbound_message.h"

namespace rpc::detail {

/// Makes the two queues on first use, since many sessions never need them.
class Transfers {
 public:
  OutboundQueue& outbound(Link& link, CallContext& context) {
    return queues(link, context).outbound;
  }
  InboundQueue& inbound(Link& link, CallContext& context) { return queues(link, context).inbound; }

  /// There must be no message.
  void trim() { queues_.reset(); }

 private:
  struct Queues {
    Queues(Link& link, CallContext& context) : outbound(link, context), inbound(link, context) {}

    OutboundQueue outbound;
    InboundQueue inbound;
  };

  Queues& queues(Link& link, CallContext& context) {
    if (queues_ == nullptr) queues_ = std::make_unique<Queues>(link, context);
    return *queues_;
  }

  std::unique_ptr<Queues> queues_;
};

}  // namespace rpc::detail
