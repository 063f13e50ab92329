// The record of a call that this endpoint has made, and the ways to find one.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "lib/base/bytes.h"
#include "lib/base/list.h"
#include "lib/call/frames.h"
#include "lib/call/retained_request.h"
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

/// The part of a Call that its start sets with one store.
struct CallStage {
  enum class State : std::uint8_t {
    kAwaited = 0,
    /// It also has a timer, or uses a member after `retained`, which its end must clear.
    kAwaitedWithExtras,
    /// The application has been told of its end. It holds its slot until the callee answers.
    kAbandoned,
    kFree,
  };

  /// Whether its request is retained, and if so, whether its method is idempotent.
  enum class Retention : std::uint8_t { kNone = 0, kNotIdempotent, kIdempotent };

  void await(MethodId called) { store(reinterpret_cast<std::byte*>(this), std::uint64_t{called}); }
  bool is_awaited() const { return state <= State::kAwaitedWithExtras; }

  MethodId method = 0;
  State state = State::kFree;
  /// Whether it spent over half of its timeout at this side.
  bool was_delayed = false;
  Retention retention = Retention::kNone;
  /// A request's header is made from the method as a whole word, so that is the store's size.
  std::byte unused{};
  std::uint16_t retained_bytes = 0;
};
static_assert(sizeof(CallStage) == sizeof(std::uint64_t) && offsetof(CallStage, method) == 0);

/// What few calls have. It is kept to the end, since a callee that returns a call leaves it out.
struct CallAttachments {
  static CallAttachments of(const CallOptions& options, std::shared_ptr<StreamFlow> stream);

  Metadata metadata;
  Body body;
  Destination response_body;
  std::shared_ptr<StreamFlow> stream;
};

/// The record of a slot serves one call after another. A call that has to wait has a record of its
/// own, which later takes over a slot.
struct Call : Timer<DeadlineTag>, ListNode<WaitingTag>, CallStage {
  explicit Call(Caller& owner);
  ~Call();

  bool is_waiting() const { return ListNode<WaitingTag>::is_linked(); }
  StreamFlow* stream() const {
    return attachments != nullptr ? attachments->stream.get() : nullptr;
  }

  Callback on_done;
  wire::CallKey key = {};
  Time deadline = kNever;
  /// Where its request was written to the link, if that fitted a packet. For a long one, the
  /// bytes that the link had sent before it.
  std::uint64_t position = 0;
  Call* next_free = nullptr;
  RetainedRequest retained;

  /// Holds a short request until it can be written, and a long one until it is answered.
  MsgBuf request;
  /// Null if it has none.
  std::unique_ptr<CallAttachments> attachments;
  /// Zero if the call was started with no checks.
  Duration timeout{};
  std::unique_ptr<OutboundMessage> long_request;
  std::unique_ptr<InboundMessage> long_response;
  std::span<std::byte> response_buffer;
  /// Set for the calls whose latency is sampled.
  Time started_at = kNever;
  CallId alias;
  Caller& caller;
};

inline MessageSizes request_sizes(Bytes payload, const CallOptions& options) {
  return {payload.size(), options.metadata != nullptr ? options.metadata->bytes().size() : 0,
          options.body != nullptr ? options.body->size() : 0};
}

/// Moves a response's payload into `buffer`, unless that is empty. If the payload does not fit, or
/// the body is too large for `body_room` and that is not 0, it makes the response a failure.
void fit_response(ResponseParts& response, std::span<std::byte> buffer, std::size_t body_room = 0);

/// Completes a call that has no record.
inline void fail_callback(Callback& on_done, absl::Status status, Execution execution) {
  ResponseParts parts{.payload = {}, .status = std::move(status), .execution = execution};
  if (on_done) on_done({}, nullptr, &parts);
}

/// Finds the calls whose id is not their key: it was given before they had a slot, or is the key
/// that they had until the callee returned them.
class CallDirectory {
 public:
  /// An alias has a slot that no key has. Other threads draw theirs from a separate sequence.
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

  /// The default id removes it.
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
