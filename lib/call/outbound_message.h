// The sending of long messages, which do not fit a packet.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/base/list.h"
#include "lib/call/call_context.h"
#include "lib/call/direct_transfer.h"
#include "lib/call/fragment_layout.h"
#include "lib/memory/piece_list.h"
#include "lib/packet/link.h"
#include "librpc/msgbuf.h"

namespace rpc::detail {

class OutboundQueue;

inline wire::CallLimits peer_limits(const Link& link) {
  return std::bit_cast<wire::CallLimits>(link.peer_parameters());
}

/// The optional parts of a long message. They need only outlive OutboundMessage's constructor.
struct OutboundParts {
  Bytes metadata;
  /// Null or empty if there is none.
  const Body* body = nullptr;
  bool opens_stream = false;
};

/// Passes a long message's fragments to the link as chunks, without copying, as the receiver grants
/// them. The bulk may go by a direct transfer instead.
class OutboundMessage : public ListNode<OutboundQueue> {
 public:
  /// Identifies a lost fragment. Another call may have reused the slot since, which at worst causes
  /// one spurious retransmission.
  struct Tag {
    std::uint32_t index;
    std::uint16_t slot;
    /// The FrameType.
    std::uint16_t type;
  };

  /// `type` is the kind of fragment. A response has no `method` or `deadline`.
  OutboundMessage(OutboundQueue& queue, wire::FrameType type, wire::CallKey key, MsgBuf payload,
                  const OutboundParts& parts, MethodId method = 0, Time deadline = kNever);
  ~OutboundMessage();

  /// Whether every byte has been sent or offered at least once, so the peer may have it all.
  bool was_all_sent() const {
    return first_unsent_ == layout_.count() || (direct_ != nullptr && direct_->has_offered_all());
  }

  void on_grant(const wire::Grant& grant);
  void on_lost(std::uint32_t index);

  /// Null unless a direct transfer was offered, and the receiver has not fallen back to fragments.
  DirectSender* direct() const { return direct_.get(); }

 private:
  friend class OutboundQueue;

  bool offer_direct(bool is_body);
  ChunkRun next_chunks(std::byte* head) const;
  void on_chunks_sent(std::uint32_t count);

  OutboundQueue& queue_;
  /// Which of the queue's lists holds this message, or null.
  List<OutboundMessage, OutboundQueue>* list_ = nullptr;
  PieceList bulk_;
  std::vector<std::byte> head_;
  wire::FragmentLayout layout_;
  std::unique_ptr<DirectSender> direct_;
  wire::CallKey key_;
  Time deadline_;
  MethodId method_;
  wire::FrameType type_;
  /// The first fragment that has never been sent.
  std::uint32_t first_unsent_ = 0;
  std::uint32_t next_ = 0;
  wire::Grant grant_;
  std::vector<std::uint32_t> lost_;
};

/// Chooses which of a session's messages sends next. Granted fragments go out one message after
/// another. They alternate with the fragments that need no grant, so that a message of a few
/// packets does not wait for one of many megabytes.
class OutboundQueue {
 public:
  OutboundQueue(Link& link, CallContext& context);
  ~OutboundQueue() { context_.peer_transfers.leave(link_.peer()); }

  ChunkRun next_chunks(std::byte* head);
  void on_chunks_sent(std::uint32_t count);

  PeerTransfers& peer() { return peer_; }

 private:
  friend class OutboundMessage;
  using Messages = List<OutboundMessage, OutboundQueue>;

  OutboundMessage& current_message() {
    return (is_granted_turn_ ? granted_ : unscheduled_).front();
  }
  /// Moves a message to the list for its state. If it is already there, it keeps its position.
  void place(OutboundMessage& message);
  void move(OutboundMessage& message, Messages* list);

  Link& link_;
  CallContext& context_;
  PeerTransfers& peer_;
  /// How many fragments of a message the peer accepts without a grant.
  std::uint32_t unscheduled_fragments_;
  bool is_granted_turn_ = false;
  Messages unscheduled_;
  Messages granted_;
  Messages blocked_;
};

}  // namespace rpc::detail
