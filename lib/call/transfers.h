// The long messages and the streams of one session.
#pragma once

#include <memory>

#include "lib/call/fragment_coalescer.h"
#include "lib/call/inbound_message.h"
#include "lib/call/outbound_message.h"
#include "lib/call/stream_flow.h"

namespace rpc::detail {

/// Allocates the queues on first use, since many sessions never need them.
class Transfers {
 public:
  OutboundQueue& outbound(Link& link, CallContext& context) {
    return queues(link, context).outbound;
  }
  InboundQueue& inbound(Link& link, CallContext& context) { return queues(link, context).inbound; }
  FragmentParser& parser(Link& link, CallContext& context) { return queues(link, context).parser; }
  FragmentCoalescer& coalescer(Link& link, CallContext& context) {
    return queues(link, context).coalescer;
  }
  StreamQueue& streams(Link& link, CallContext& context) { return queues(link, context).streams; }
  bool is_receiving() const { return queues_ != nullptr && !queues_->inbound.empty(); }
  /// Null if no stream has anything to send.
  StreamQueue* ready_streams() const {
    return queues_ != nullptr && !queues_->streams.empty() ? &queues_->streams : nullptr;
  }

  /// Frees the queues, which must hold no message or stream.
  void trim() { queues_.reset(); }

 private:
  struct Queues {
    Queues(Link& link, CallContext& context)
        : outbound(link, context), inbound(link, context), coalescer(link, context.coalescers) {}

    OutboundQueue outbound;
    InboundQueue inbound;
    FragmentParser parser;
    FragmentCoalescer coalescer;
    StreamQueue streams;
  };

  Queues& queues(Link& link, CallContext& context) {
    if (rarely(queues_ == nullptr)) make_queues(link, context);
    return *queues_;
  }
  [[gnu::noinline]] void make_queues(Link& link, CallContext& context) {
    queues_ = std::make_unique<Queues>(link, context);
  }

  std::unique_ptr<Queues> queues_;
};

}  // namespace rpc::detail
