// The calls that this side makes on a session.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "lib/protocol/call_pool.h"
#include "lib/protocol/channel.h"
#include "lib/protocol/slot_table.h"

namespace rpc::detail {

/// Gives each call a slot, and completes it exactly once. A slot is reused only after the callee
/// has answered, or if the callee never heard of the call.
class Caller {
 public:
  explicit Caller(Channel& channel) : channel_(channel), context_(channel.context()) {}

  bool is_idle() const { return calls_ == 0; }

  /// Takes over a record that has been filled in.
  void start(Call& call);

  /// Whether `start_small` can take a request of this size, with no wait and no allocation.
  bool takes_small(std::size_t size) const {
    return usually(free_slot_ != kNoSlot) && channel_.takes_small(size);
  }

  /// The same as `start`, for a plain call whose request is copied straight to the outbox.
  void start_small(Call& call, MethodId method, Bytes request);

  /// Starts the calls that were made before the session opened.
  void on_open();

  /// Completes the call with `status`, without waiting for the callee.
  void abandon(Call& call, absl::Status status);

  /// Ends every call. With `none_ran`, the callee has vouched for that.
  void fail_all(const absl::Status& status, bool none_ran);

  /// Each returns whether the frame was well formed, and may run a callback.
  bool on_response(CallKey key, Bytes payload);
  bool on_error(const wire::FrameHeader& frame, Bytes message, std::string_view peer);
  bool on_fragment(CallKey key, const Fragment& fragment);
  void on_grant(CallKey key, const wire::Grant& grant);

  Written write_request(QueuedFrame& frame, PacketWriter& writer);
  Written write_whole(Call& call, PacketWriter& writer) const;
  Written write_grant(const QueuedFrame& frame, PacketWriter& writer);

  Call* find(CallKey key) const {
    Call* call = usually(key.slot < slots_.size()) ? slots_[key.slot].call : nullptr;
    return usually(call != nullptr) && usually(call->key.id == key.id) ? call : nullptr;
  }

  /// Frees the slots of an idle caller, and lets the callee do the same.
  void trim();

 private:
  static constexpr std::uint32_t kNoSlot = ~std::uint32_t{0};

  struct Slot {
    Call* call = nullptr;
    std::uint32_t next_free = kNoSlot;
  };

  bool has_free_slot() const {
    return free_slot_ != kNoSlot || slots_.size() < channel_.terms().slots;
  }

  /// Whether the callee can have seen all of the request.
  bool is_sent(const Call& call) const {
    return usually(call.sent == Call::Sent::kAll) &&
           channel_.find_unsent_request(call.position, call.key.id) == nullptr;
  }

  void enroll(Call& call);
  void strike_off();
  void add_slot();
  void take_slot(Call& call);
  void recall_if_unsent(Call& call);
  void send(Call& call);
  void send_next_waiting();
  wire::Timeout timeout_of(const Call& call) const;
  void drop_messages(Call& call);
  void vacate(Call& call);
  void remove(Call& call);
  void complete_borrowing(Call& call, Bytes payload);
  void complete(Call& call, ResponseParts& response);
  void call_back(Call& call, Bytes payload, ResponseParts* response);
  void complete_later(Call& call, absl::Status status, bool surely_did_not_run);

  Channel& channel_;
  Context& context_;
  std::uint64_t last_id_ = 0;
  std::uint32_t free_slot_ = kNoSlot;
  std::uint32_t calls_ = 0;
  SlotTable<Slot> slots_;
  List<Call, SlotQueueTag> waiting_;
};

}  // namespace rpc::detail
