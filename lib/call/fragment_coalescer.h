// The fast path for receiving a message of a few packets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/list.h"
#include "lib/call/fragment.h"
#include "lib/memory/access.h"
#include "lib/packet/link.h"

namespace rpc::detail {

class FragmentCoalescer;

/// An endpoint's coalescers that hold part of a message.
struct ActiveCoalescers {
  /// This memory is outside the receive budget, so it is kept small.
  static constexpr std::size_t kMaxBytes = 256 << 10;

  List<FragmentCoalescer, FragmentCoalescer> list;
  std::size_t bytes = 0;
};

/// Joins the fragments of one message while they arrive in order, as GRO does for TCP segments. A
/// message that is completed here needs no InboundMessage, admission or grant. Any other is flushed
/// to the general path, which sees its fragments as if the network had delayed them.
class FragmentCoalescer : public ListNode<FragmentCoalescer> {
 public:
  /// A message that has no head, and as many of its first fragments as have arrived.
  struct Message {
    wire::FrameType type = {};
    wire::CallKey key = {};
    wire::FragmentLayout layout;
    /// The first fragment's header, and when it arrived.
    wire::RequestHeader request{};
    Time arrived_at;
    std::uint32_t fragments = 0;
    MsgBuf buffer;
  };

  FragmentCoalescer(Link& link, ActiveCoalescers& active) : link_(link), active_(active) {}
  ~FragmentCoalescer() { take(); }

  Link& link() const { return link_; }
  bool holds(wire::CallKey key) const { return is_linked() && message_.key == key; }

  /// The coalescer must be empty. The first fragment must then be passed to `append`.
  void start(wire::FrameType type, wire::CallKey key, const Fragment& first, Time arrived_at,
             Block* block) {
    message_.type = type;
    message_.key = key;
    message_.layout = first.layout;
    message_.request = first.request;
    message_.arrived_at = arrived_at;
    message_.fragments = 0;
    message_.buffer = Access::adopt(block, first.shape().bulk_bytes);
    active_.list.push_back(*this);
    active_.bytes += message_.buffer.size();
  }

  /// Whether a frame with this body is the message's next fragment.
  bool is_next(wire::FrameType type, wire::CallKey key, Bytes body) const {
    return holds(key) && type == message_.type &&
           body.size() == sizeof(wire::FragmentHeader) + message_.layout.bulk_fragment_bytes() &&
           is_fragment_of(body, message_.layout.shape(), message_.fragments);
  }

  /// Stores the next fragment's bytes, and returns whether they complete the message.
  bool append(Bytes bytes) {
    copy_bytes(bytes, message_.buffer.data() + message_.layout.bulk_offset(message_.fragments));
    return ++message_.fragments == message_.layout.count();
  }

  /// Empties the coalescer. The result has no fragments if it was empty already.
  Message take() {
    if (!is_linked()) return {};
    unlink();
    active_.bytes -= message_.buffer.size();
    return std::move(message_);
  }

 private:
  Link& link_;
  ActiveCoalescers& active_;
  Message message_;
};

}  // namespace rpc::detail
