// The calls that an endpoint has made and that have not ended.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>

#include "lib/memory/payload.h"
#include "lib/protocol/inbound_message.h"
#include "lib/protocol/outbound_message.h"
#include "lib/time/timing_wheel.h"
#include "librpc/response.h"
#include "librpc/session.h"

namespace rpc::detail {

struct SlotQueueTag;

/// Its timer is its deadline.
struct Call : Timer<DeadlineTag>, ListNode<SlotQueueTag> {
  /// How much of the request has left, and so what can be said if the call fails.
  enum class Sent : std::uint8_t { kNothing, kPart, kAll };

  Time deadline() const { return due(); }

  Callback on_done;
  Channel* channel = nullptr;
  /// The CallId, whose upper half changes with each use of the record.
  std::uint64_t handle = 0;
  Call* next_free = nullptr;
  /// The id is 0 until it has a slot.
  CallKey key;
  /// Where it was put in the outbox, if it was queued as a small one. It then counts as sent, and
  /// has no `request` or `method` here.
  std::uint32_t position = 0;
  MethodId method = 0;
  Sent sent = Sent::kNothing;
  /// Whether the application still waits. If not, the call lives on only to hold its slot.
  bool is_awaited = false;
  /// Whether it is awaited, has no deadline, and uses nothing after `request`. Most calls are so,
  /// and one test then stands for all of those.
  bool is_plain = false;
  Payload request;

  std::span<std::byte> response_buffer;
  /// Set for the calls whose latency is sampled.
  Time started_at = kNever;
  /// The CallId that another thread was given for it, or 0.
  std::uint64_t alias = 0;
  std::unique_ptr<InboundMessage> receiving;
  OutboundMessage sending;
};

/// Runs the callback of a call that has no record any more.
inline void run_callback(Callback& on_done, ResponseParts& response) {
  if (on_done) on_done({}, nullptr, &response);
}

/// Reuses records, so that a call allocates nothing.
class CallPool {
 public:
  /// Aliases are odd, and handles are even.
  static constexpr std::uint64_t alias_of(std::uint64_t serial) { return 2 * serial + 1; }
  static constexpr bool is_alias(CallId id) { return id.value % 2 != 0; }

  /// Whether `take` will not allocate.
  bool has_spare() const { return free_ != nullptr; }

  Call& take() {
    if (free_ == nullptr) [[unlikely]] {
      grow();
    }
    Call& call = *std::exchange(free_, free_->next_free);
    call.handle += kOneUse;
    call.is_awaited = call.is_plain = true;
    return call;
  }

  /// From here on, `find` does not return the call.
  void stop_awaiting(Call& call) {
    call.is_awaited = false;
    if (!std::exchange(call.is_plain, false)) [[unlikely]] {
      forget_extras(call);
    }
  }

  void give_back(Call& call) { call.next_free = std::exchange(free_, &call); }

  void set_alias(Call& call, std::uint64_t alias) {
    call.is_plain = false;
    call.alias = alias;
    aliases_.emplace(alias, &call);
  }

  /// Null unless the application still waits for the call.
  Call* find(CallId id) {
    if (is_alias(id)) {
      const auto entry = aliases_.find(id.value);
      return entry != aliases_.end() ? entry->second : nullptr;
    }
    const std::uint64_t index = id.value % kOneUse / 2 - 1;
    if (index >= calls_.size()) return nullptr;
    Call& call = calls_[index];
    return call.handle == id.value && call.is_awaited ? &call : nullptr;
  }

 private:
  static constexpr std::uint64_t kOneUse = std::uint64_t{1} << 32;

  [[gnu::noinline]] void forget_extras(Call& call) {
    call.cancel();
    call.response_buffer = {};
    call.started_at = kNever;
    if (call.alias != 0) aliases_.erase(std::exchange(call.alias, 0));
  }

  [[gnu::noinline]] void grow() {
    free_ = &calls_.emplace_back();
    free_->handle = 2 * calls_.size();
  }

  Call* free_ = nullptr;
  std::deque<Call> calls_;
  absl::flat_hash_map<std::uint64_t, Call*> aliases_;
};

}  // namespace rpc::detail
