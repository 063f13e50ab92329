// The record of an outgoing call, and the directory that finds one by its id.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "lib/base/bytes.h"
#include "lib/base/list.h"
#include "lib/base/object_pool.h"
#include "lib/call/frames.h"
#include "lib/call/retained_request.h"
#include "lib/call/throttle.h"
#include "lib/time/timing_wheel.h"
#include "librpc/msgbuf.h"
#include "librpc/response.h"
#include "librpc/session.h"

namespace rpc::detail {

class Caller;
class InboundMessage;
class OutboundMessage;
class StreamFlow;
struct DeadlineTag;
struct CallerTimerTag;
struct WaitingTag;

/// The fields of a Call that are initialized with one 64-bit store when the call starts.
struct CallStage {
  enum class State : std::uint8_t {
    /// The application is waiting for the call.
    kAwaited = 0,
    /// Like `kAwaited`, but the call may use its timer or the members after `Call::retained`, so
    /// `Caller::clear_extras` must run when it completes.
    kAwaitedWithExtras,
    /// The application has been given an error, but the slot stays taken until the callee answers.
    kAbandoned,
    kFree,
  };

  /// Whether a copy of the request is kept for a retry, and if so, whether it is idempotent.
  enum class Retention : std::uint8_t { kNone = 0, kNotIdempotent, kIdempotent };

  /// Sets `method` and zeroes the other fields, which makes the state `kAwaited`.
  void await(MethodId called) { store(reinterpret_cast<std::byte*>(this), std::uint64_t{called}); }
  bool is_awaited() const { return state <= State::kAwaitedWithExtras; }

  MethodId method = 0;
  State state = State::kFree;
  /// Whether the call was queued locally for over half of its timeout.
  bool was_delayed = false;
  Retention retention = Retention::kNone;
  /// Pads the struct to a word, because the request's header is built from a whole-word load.
  std::byte unused{};
  std::uint16_t retained_bytes = 0;
};
static_assert(sizeof(CallStage) == sizeof(std::uint64_t) && offsetof(CallStage, method) == 0);

/// The optional parts of a call. They are kept until it completes, because a Return frame does not
/// carry them back.
struct CallAttachments {
  static CallAttachments of(const CallOptions& options, std::shared_ptr<StreamFlow> stream);

  Metadata metadata;
  Body body;
  Destination response_body;
  std::shared_ptr<StreamFlow> stream;
};

/// Each slot has a record that successive calls reuse. A call that must wait for a slot gets its
/// own record, which later replaces the slot's.
struct Call : Timer<DeadlineTag>, ListNode<WaitingTag>, CallStage {
  explicit Call(Caller& owner);
  ~Call();

  bool is_waiting() const { return ListNode<WaitingTag>::is_linked(); }
  StreamFlow* stream() const {
    return attachments != nullptr ? attachments->stream.get() : nullptr;
  }

  /// A short call on a session touches only the members up to `next_free`, which lie within this.
  static constexpr std::size_t kHotBytes = 192;

  Callback on_done;
  wire::CallKey key = {};
  Time deadline = kNever;
  /// For a short request, its `Link::write_position`. For a long one, `Link::bytes_sent` when it
  /// was queued. Used to tell whether the callee can have received the request.
  std::uint64_t position = 0;
  Call* next_free = nullptr;
  RetainedRequest retained;

  /// Holds a short request until it can be written, and a long one until it is answered.
  MsgBuf request;
  /// Null for most calls.
  std::unique_ptr<CallAttachments> attachments;
  /// Zero if the call was started on the fast path.
  Duration timeout{};
  ObjectPool<OutboundMessage>::Pointer long_request;
  ObjectPool<InboundMessage>::Pointer long_response;
  /// Whether part of a long response has arrived, which proves that the handler ran.
  bool has_response_begun = false;
  std::span<std::byte> response_buffer;
  /// Set for the calls whose latency is sampled.
  Time started_at = kNever;
  CallId alias;
  /// Set for a call that started, or missed its deadline, while its peer was throttled.
  Throttle::Ticket ticket;
  Caller& caller;
};

inline MessageSizes request_sizes(Bytes payload, const CallOptions& options) {
  return {payload.size(), options.metadata != nullptr ? options.metadata->bytes().size() : 0,
          options.body != nullptr ? options.body->size() : 0};
}

/// Copies a response's payload into `buffer`, unless that is empty. Sets an error in `response` if
/// the payload does not fit, or if the body exceeds a nonzero `body_room`.
void fit_response(ResponseParts& response, std::span<std::byte> buffer, std::size_t body_room = 0);

/// Completes a call that has no record.
inline void fail_callback(Callback& on_done, absl::Status status, Execution execution) {
  ResponseParts parts{.payload = {}, .status = std::move(status), .execution = execution};
  if (on_done) on_done({}, nullptr, &parts);
}

/// Finds calls by alias, which is an id that differs from the call's current key. A call has one if
/// it started without a slot, or if the callee returned it and so its key changed.
class CallDirectory {
 public:
  /// A generated alias has a slot number that no key can have. Aliases for calls from other threads
  /// ("foreign") use a second such number, so the two sequences cannot collide.
  static constexpr bool is_alias(CallId id) {
    return wire::slot_of(wire::CallKey{id.value}) > wire::CallLimits::kLastSlot;
  }
  static constexpr CallId foreign_alias(std::uint64_t serial) {
    return {serial << wire::kSlotBits | kForeignSlot};
  }
  static constexpr bool is_foreign(CallId id) {
    return wire::slot_of(wire::CallKey{id.value}) == kForeignSlot;
  }

  CallId new_alias() { return {++serial_ << wire::kSlotBits | (kForeignSlot - 1)}; }

  /// Passing `CallId()` removes the call's alias.
  void set_alias(Call& call, CallId alias) {
    if (call.alias != CallId()) aliases_.erase(call.alias.value);
    call.alias = alias;
    if (alias != CallId()) aliases_.emplace(alias.value, &call);
  }

  Call* find(CallId alias) const {
    const auto entry = aliases_.find(alias.value);
    return entry != aliases_.end() ? entry->second : nullptr;
  }

  void trim() { aliases_.rehash(0); }

 private:
  static constexpr std::uint16_t kForeignSlot = 0xffff;

  std::uint64_t serial_ = 0;
  absl::flat_hash_map<std::uint64_t, Call*> aliases_;
};

}  // namespace rpc::detail
