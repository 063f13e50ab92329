// The receiving of long messages, which do not fit a packet.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/base/list.h"
#include "lib/call/call_context.h"
#include "lib/call/direct_transfer.h"
#include "lib/call/fragment.h"
#include "lib/call/frames.h"
#include "lib/call/message_head.h"
#include "lib/call/receive_budget.h"
#include "lib/memory/piece_list.h"
#include "lib/packet/link.h"

namespace rpc::detail {

class InboundQueue;
struct ByAgeTag;
struct ByLengthTag;

/// A long message that has arrived.
struct AssembledMessage {
  /// Points into `buffer`, or if that is empty, into the application's destination.
  Bytes payload;
  MsgBuf buffer;
  Metadata metadata;
  Body body;
  /// Whether the body is stored in this endpoint's pool.
  bool is_body_pooled = false;
};

/// Reassembles a long message from fragments in any order, once the receive budget has admitted it.
/// The bulk may come by a direct transfer instead.
class InboundMessage final : public ReceiveBudget::Claim,
                             public ListNode<ByAgeTag>,
                             public ListNode<ByLengthTag> {
 public:
  enum class Progress : std::uint8_t {
    kIncomplete,
    /// The head has arrived. The owner must call `place`, or destroy the message.
    kNeedsPlace,
    kComplete,
    kMalformed,
  };

  /// Where the bulk is stored. The default is the pool.
  struct BulkTarget {
    /// Used if the bulk fits, in which case the message takes none of the receive budget.
    Destination destination = {};
    /// Whether the application will choose the destination after seeing the head.
    bool awaits_place = false;
  };

  InboundMessage(InboundQueue& queue, wire::CallKey key, bool is_response, wire::MessageShape shape,
                 BulkTarget target, std::size_t max_message_bytes);
  ~InboundMessage() override;

  wire::MessageShape shape() const { return layout_.shape(); }

  /// Called for a new message whose sender sends no fragment until it gets a grant.
  void on_announced();

  /// The fragment's shape must equal `shape()`.
  Progress add(const Fragment& fragment);
  /// Stores the leading packets that hold nothing but the next fragments of the bulk, and returns
  /// their number. It leaves the last fragment to `add`, so the message stays incomplete.
  std::size_t add_run(std::span<const RxPacket> packets);
  Progress on_offer(wire::DirectHeader header, Bytes offer);
  Progress advance_direct() { return on_direct_state(direct_->advance()); }

  /// Valid once the head has arrived.
  const MessageHead& head() const { return head_; }
  /// Sets where the bulk is stored. It must fit `destination`, or if that is empty, goes to the
  /// pool. Returns false if the pool has no room.
  bool place(Destination destination);

  /// The message must be complete, and must be destroyed afterwards.
  AssembledMessage take();

  /// Only the latest grant is worth retransmitting.
  bool is_latest(const wire::Grant& grant) const { return grant == grant_; }

 private:
  friend class InboundQueue;

  static constexpr std::uint8_t kMaxBackoffExponent = 10;

  bool is_within_memory_share() override;
  bool take_memory() override;
  void on_admitted() override;
  void on_evicted() override;
  Time stalls_at() const override;

  /// The bytes charged to the peer's memory share. A response is free, as this side asked for it.
  std::size_t held_bytes() const { return is_response() ? 0 : cost(); }
  std::uint32_t fragments_left() const { return layout_.count() - received_; }
  /// The bulk is not granted until it has a destination, nor while it may be read directly.
  bool takes_bulk() const { return !awaits_place_ && !wants_direct_; }
  std::uint32_t fragments_to_grant() const { return takes_bulk() ? fragments_left() : head_left_; }
  void note_held_back();

  bool choose_memory();
  bool has_arrived(std::uint32_t index) const {
    return (arrived_[index / 64] >> (index % 64) & 1) != 0;
  }
  void mark_arrived(std::uint32_t first, std::uint32_t count);
  void on_stored(std::uint32_t fragments, std::size_t bytes);
  Progress on_head_fragment(const Fragment& fragment);
  void start_bulk();
  Progress on_direct_state(DirectState state);
  void give_up_direct();

  /// Allows the sender to send the fragments with an index below `fragments`.
  void grant(std::uint32_t fragments);
  void start_new_round();

  InboundQueue& queue_;
  wire::CallKey key_;
  wire::FragmentLayout layout_;
  std::uint32_t max_message_bytes_;
  std::uint32_t received_ = 0;
  /// No fragment from this index on has been stored.
  std::uint32_t end_ = 0;
  std::uint32_t head_left_ = 0;
  wire::Grant grant_;
  const bool is_placed_by_application_;
  /// If so, the application expects a copy of its own, even if the bulk goes to the pool after all.
  const bool was_offered_destination_;
  bool awaits_place_;
  bool wants_direct_;
  bool has_discarded_ = false;
  bool was_held_back_ = false;
  std::uint8_t evictions_ = 0;
  /// The bulk is stored in one of these two, and `target_` points into it.
  Destination destination_;
  MsgBuf buffer_;
  PieceList target_;
  std::unique_ptr<DirectReceiver> direct_;
  std::vector<std::byte> head_bytes_;
  MessageHead head_;
  absl::InlinedVector<std::uint64_t, 2> arrived_;
};

/// Issues the grants for a session's admitted messages. As in Homa, the session's part of the
/// receive window goes first to the message with the fewest fragments left, and the surplus to the
/// next. An eighth goes to the oldest message, so that none starves.
class InboundQueue {
 public:
  InboundQueue(Link& link, CallContext& context) : link_(link), context_(context) {}

  bool empty() const { return by_age_.empty(); }

 private:
  friend class InboundMessage;

  /// If every fragment counted as progress, a trickle could hold the budget for hours.
  static constexpr std::uint32_t kProgressBytes = 16 << 10;

  void add(InboundMessage& message);
  void remove(InboundMessage& message);
  void count_progress(std::size_t bytes);
  void on_stored(std::uint32_t fragments, std::size_t bytes);
  void grant_more();

  Link& link_;
  CallContext& context_;
  List<InboundMessage, ByAgeTag> by_age_;
  /// Sorted by remaining fragments on insertion, and not re-sorted afterwards.
  List<InboundMessage, ByLengthTag> by_length_;
  std::uint32_t fragments_until_grant_ = 0;

  /// When the stall timer started: at the last progress, or at the first admission since the peer's
  /// last fragment.
  Time progress_at_;
  /// The bytes stored since `progress_at_`.
  std::size_t stored_bytes_ = 0;
  bool awaits_first_fragment_ = false;
};

}  // namespace rpc::detail
