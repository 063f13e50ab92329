// The calls that the peer makes on a session.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>

#include "lib/base/slot_table.h"
#include "lib/call/call_context.h"
#include "lib/call/transfers.h"
#include "lib/packet/link.h"

namespace rpc::detail {

/// What few requests have.
struct RequestAttachments {
  bool empty() const { return metadata.empty() && body.empty() && !opens_stream; }

  Metadata metadata;
  Body body = {};
  bool is_body_pooled = false;
  bool opens_stream = false;
};

/// A request that is ready to run.
struct WholeRequest {
  wire::CallKey key = {};
  Time deadline = kNever;
  MethodId method = 0;
  Bytes payload;
  /// Null for a short request, whose `payload` lies in a receive buffer.
  MsgBuf* buffer = nullptr;
  /// They may be taken over, unless it is null.
  RequestAttachments* attachments = nullptr;
};

/// Held by a request that will be answered later, and told when nobody waits any more. From then
/// on the session may be gone.
struct Deferral {
  std::atomic<bool> is_abandoned = false;
  /// Set, on any thread, once `stop` has a state. That is stopped a little after `is_abandoned` is
  /// set, when it is safe to run the application's code.
  std::atomic<bool> is_watched = false;
  std::stop_source stop{std::nostopstate};
  /// Null unless the request opened one. It is for the endpoint's thread.
  StreamFlow* stream = nullptr;
};

/// What a call has beside its key if it outlasts the packet that brought it.
struct Unfinished {
  Deferral* deferral = nullptr;
  std::unique_ptr<InboundMessage> request = {};
  Time deadline = kNever;
  MethodId method = 0;
  std::unique_ptr<OutboundMessage> response = {};
  /// Of whichever of those two it has.
  Contention::Transfer transfer;
  bool is_unpooled = false;
};

/// Remembers the last call of each slot, which is what keeps a call from running twice. A short
/// answer needs no more: the link holds it until it is acknowledged.
class Callee {
 public:
  /// A call that is `kUnrecorded` has not run and never will under its key. It must be returned.
  enum class Admission : std::uint8_t { kNew, kRepeat, kNoSuchSlot, kUnrecorded };

  Callee(Link& link, CallContext& context, Transfers& transfers);

  void open(const wire::CallLimits& limits);
  std::size_t max_message_bytes() const { return max_message_bytes_; }

  /// Whether no request is arriving or deferred, and no long response is leaving.
  bool is_idle() const { return unfinished_ == 0; }

  /// A new call takes over its slot. It must then be answered, returned, deferred, or given to
  /// `expect_fragments`, before another frame is taken in.
  Admission admit(wire::CallKey key) {
    if (rarely(wire::slot_of(key) >= slots_.size())) {
      if (const Admission admission = add_slots(key); admission != Admission::kNew)
        return admission;
    }
    Slot& slot = slots_[wire::slot_of(key)];
    if (rarely(key <= slot.key)) return slot.is_unused() ? judge_old(key) : Admission::kRepeat;
    if (rarely(slot.unfinished != nullptr)) finish(slot);
    slot.key = key;
    return Admission::kNew;
  }

  /// Whether no later call has taken the slot.
  bool is_current(wire::CallKey key) const {
    return wire::slot_of(key) < slots_.size() && slots_[wire::slot_of(key)].key == key;
  }

  InboundMessage& expect_fragments(const WholeRequest& request, wire::MessageShape shape,
                                   bool awaits_place);

  /// These three are for the long request that has this key. The first gives it with no payload.
  WholeRequest announced(wire::CallKey key) const;
  AssembledMessage take_assembled(wire::CallKey key);
  /// The call must then be answered.
  void drop_unassembled(wire::CallKey key) { finish(slots_[wire::slot_of(key)]); }

  /// For a Cancel that `admit` has seen.
  void on_cancel(wire::CallKey key, Admission admission, bool is_late);
  void on_release(wire::CallKey key);
  void on_floor(std::uint64_t generation);

  /// Each is null unless the slot's call has such a thing.
  InboundMessage* long_request_in(std::uint32_t slot) const;
  OutboundMessage* long_response_in(std::uint32_t slot) const;
  StreamFlow* stream_in(std::uint32_t slot) const;

  /// A deferred call must be resumed just before it is answered.
  void defer(wire::CallKey key, Deferral& deferral);
  void resume(wire::CallKey key);

  bool is_short(Bytes response) const { return response.size() <= short_message_bytes_; }
  /// For a response with no metadata or body. Returns false, having done nothing, if it is not
  /// short.
  bool respond_short(wire::CallKey key, Bytes payload);
  /// For any other. `buffer` holds `payload` and may be taken over, unless it is null. Returns the
  /// code that the caller gets.
  absl::StatusCode respond(wire::CallKey key, Bytes payload, MsgBuf* buffer,
                           const OutboundParts& parts);
  void fail(wire::CallKey key, const absl::Status& status, Execution execution,
            const Metadata& metadata = {});

  /// Has the caller make the call again later, under another key. A caller does not keep a short
  /// request, so that goes back with it. `setting` names the limit that was reached.
  void send_back(wire::CallKey key, std::string_view setting);
  void send_back(wire::CallKey key, std::string_view setting, MethodId method, Bytes payload);

  /// Whether the link is too busy for a long request, or a long response, of this size.
  bool sheds_request(std::size_t size, Duration timeout);
  bool sheds_response(std::size_t size, Duration timeout);

  /// Abandons every call, and frees the slots.
  void clear(const absl::Status& reason);

 private:
  struct Slot {
    /// Until its first call, its key has this slot, and the last generation that it must not run.
    static constexpr std::uint16_t kUnused = 0xffff;
    bool is_unused() const { return wire::slot_of(key) == kUnused; }

    wire::CallKey key = {};
    std::unique_ptr<Unfinished> unfinished;
  };

  Admission add_slots(wire::CallKey key);
  Admission judge_old(wire::CallKey key) const {
    return wire::generation_of(key) <= floor_ ? Admission::kRepeat : Admission::kUnrecorded;
  }
  void shrink(std::uint32_t size);
  PeerTransfers& peer() { return transfers_.outbound(link_, context_).peer(); }
  Unfinished* unfinished_in(std::uint32_t slot) const;
  Unfinished& keep_open(wire::CallKey key);
  /// `reason` is what a stream is told, if its caller did not simply cancel.
  void finish(Slot& slot, const absl::Status* reason = nullptr);

  Link& link_;
  CallContext& context_;
  [[no_unique_address]] SlotTable<Slot> slots_;
  /// Also no more than `max_message_bytes_`.
  std::uint16_t short_message_bytes_ = 0;
  std::uint16_t max_slots_ = 0;
  std::uint32_t max_message_bytes_;
  std::uint32_t unfinished_ = 0;
  /// Calls up to this generation have ended.
  std::uint64_t floor_ = 0;
  /// Up to this one, a call may have been returned for want of a slot. A copy of it may still come.
  std::uint64_t returned_ = 0;
  Transfers& transfers_;
};

}  // namespace rpc::detail
