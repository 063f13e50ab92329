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

/// The optional parts of a request.
struct RequestAttachments {
  bool empty() const { return metadata.empty() && body.empty() && !opens_stream; }

  Metadata metadata;
  Body body = {};
  bool is_body_pooled = false;
  bool opens_stream = false;
};

/// A received request. While a long one is still arriving, its payload is empty.
struct IncomingRequest {
  wire::CallKey key = {};
  Time deadline = kNever;
  MethodId method = 0;
  Bytes payload;
  /// Null for a short request, whose `payload` points into a receive buffer.
  MsgBuf* buffer = nullptr;
  /// Null if there are none. The sink may move from them.
  RequestAttachments* attachments = nullptr;
};

/// Held by a request that will be answered later. The Callee marks it abandoned when the caller
/// stops waiting, after which the session may have been destroyed.
struct Deferral {
  std::atomic<bool> is_abandoned = false;
  /// Set, on any thread, once `stop` has a stop state. The stop is requested shortly after
  /// `is_abandoned` is set, when it is safe to run the application's callbacks.
  std::atomic<bool> is_watched = false;
  std::stop_source stop{std::nostopstate};
  /// Null unless the request opened a stream. Endpoint's thread only.
  StreamFlow* stream = nullptr;
};

/// The state of an incoming call that is not finished while its packet is processed: its request is
/// long, its answer is deferred, or its response is long.
struct ActiveCall {
  Deferral* deferral = nullptr;
  ObjectPool<InboundMessage>::Pointer request = {};
  Time deadline = kNever;
  MethodId method = 0;
  ObjectPool<OutboundMessage>::Pointer response = {};
  /// Describes `request` or `response`, whichever is set.
  TransferShedder::Transfer transfer;
  bool is_unpooled = false;
};

/// Records the last key of each slot, so that no call runs twice. A short answer needs no other
/// state, because the link keeps it until it is acknowledged.
class Callee {
 public:
  /// `kUnrecorded` means that there was no room for the call's slot. The call has not run, never
  /// will under this key, and must be returned to the caller.
  enum class Admission : std::uint8_t { kNew, kDuplicate, kNoSuchSlot, kUnrecorded };

  Callee(Link& link, CallContext& context, Transfers& transfers);

  void open(const wire::CallLimits& limits);
  std::size_t max_message_bytes() const { return max_message_bytes_; }

  /// Whether no request is arriving or deferred, and no long response is being sent.
  bool is_idle() const { return active_calls_ == 0; }

  /// Gives a new call its slot. The call must then be answered, returned, deferred, or passed to
  /// `expect_fragments`, before the next frame is processed.
  Admission admit(wire::CallKey key) {
    if (rarely(wire::slot_of(key) >= slots_.size())) {
      if (const Admission admission = add_slots(key); admission != Admission::kNew)
        return admission;
    }
    Slot& slot = slots_[wire::slot_of(key)];
    // The generation is in the key's high bits, so a later call in this slot has a larger key.
    if (rarely(key <= slot.key))
      return slot.is_unused() ? classify_old(key) : Admission::kDuplicate;
    // The caller has reused the slot, so it no longer needs the previous call.
    if (rarely(slot.active != nullptr)) finish(slot);
    slot.key = key;
    return Admission::kNew;
  }

  /// Whether no later call has taken the slot.
  bool is_current(wire::CallKey key) const {
    return wire::slot_of(key) < slots_.size() && slots_[wire::slot_of(key)].key == key;
  }

  InboundMessage& expect_fragments(const IncomingRequest& request, wire::MessageShape shape,
                                   bool awaits_place);

  /// These three act on the long request with this key. `announced` returns it without a payload.
  IncomingRequest announced(wire::CallKey key) const;
  AssembledMessage take_assembled(wire::CallKey key);
  /// The call must then be answered.
  void drop_unassembled(wire::CallKey key) { finish(slots_[wire::slot_of(key)]); }

  /// Handles a Cancel frame. `admission` is what `admit` returned for its key.
  void on_cancel(wire::CallKey key, Admission admission, bool is_late);
  /// Fails a deferred call at once. Its handler finds it abandoned.
  void abort(wire::CallKey key, const absl::Status& reason);
  void on_release(wire::CallKey key);
  void on_floor(std::uint64_t generation);

  /// Each returns null if the slot's call has no such message or stream.
  InboundMessage* long_request_in(std::uint32_t slot) const;
  OutboundMessage* long_response_in(std::uint32_t slot) const;
  StreamFlow* stream_in(std::uint32_t slot) const;

  /// A deferred call must be resumed just before it is answered.
  void defer(wire::CallKey key, Deferral& deferral);
  void resume(wire::CallKey key);

  bool is_short(Bytes response) const { return response.size() <= short_message_bytes_; }
  /// Whether `response` is short, and the link's buffer already has room for it.
  bool is_ready_for(Bytes response) const {
    return is_short(response) && link_.can_write(sizeof(wire::FrameHeader) + response.size());
  }
  /// Sends a short response that has no metadata or body.
  void respond_short(wire::CallKey key, Bytes payload);
  /// Sends any other response. `buffer`, if not null, holds `payload` and may be moved from.
  /// Returns the status code that the caller will see.
  absl::StatusCode respond(wire::CallKey key, Bytes payload, MsgBuf* buffer,
                           const OutboundParts& parts);
  void fail(wire::CallKey key, const absl::Status& status, Execution execution,
            const Metadata& metadata = {});

  /// Sends a Return, so that the caller retries later under a new key. A short request is included,
  /// because the caller keeps no copy. `setting` names the limit that was reached.
  void return_call(wire::CallKey key, std::string_view setting);
  void return_call(wire::CallKey key, std::string_view setting, MethodId method, Bytes payload);

  /// Whether the link is too busy to carry a request or response of this size within `timeout`.
  bool sheds_request(std::size_t size, Duration timeout);
  bool sheds_response(std::size_t size, Duration timeout);

  /// Abandons every call, and frees the slots.
  void clear(const absl::Status& reason);

 private:
  struct Slot {
    /// The slot number in `key` until the slot's first call. The generation in `key` is then the
    /// highest that must not run.
    static constexpr std::uint16_t kUnused = 0xffff;
    bool is_unused() const { return wire::slot_of(key) == kUnused; }

    wire::CallKey key = {};
    ObjectPool<ActiveCall>::Pointer active;
  };

  Admission add_slots(wire::CallKey key);
  Admission classify_old(wire::CallKey key) const {
    return wire::generation_of(key) <= floor_ ? Admission::kDuplicate : Admission::kUnrecorded;
  }
  /// Returns null if there is no memory for it.
  Block* allocate_response(std::size_t size);
  void shrink(std::uint32_t size);
  PeerTransfers& peer() { return transfers_.outbound(link_, context_).peer(); }
  ActiveCall* active_call_in(std::uint32_t slot) const;
  ActiveCall& activate(wire::CallKey key);
  /// `reason` is the error for the call's stream. Null means that the caller cancelled.
  void finish(Slot& slot, const absl::Status* reason = nullptr);

  Link& link_;
  CallContext& context_;
  [[no_unique_address]] SlotTable<Slot> slots_;
  /// The largest response that fits one frame, capped at `max_message_bytes_`.
  std::uint16_t short_message_bytes_ = 0;
  std::uint16_t max_slots_ = 0;
  std::uint32_t max_message_bytes_;
  std::uint32_t active_calls_ = 0;
  /// Calls up to this generation have ended.
  std::uint64_t floor_ = 0;
  /// The highest generation that was returned for lack of a slot. A duplicate of such a request may
  /// still arrive, and must not run.
  std::uint64_t returned_ = 0;
  Transfers& transfers_;
};

}  // namespace rpc::detail
