// The calls that this side makes on a session.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "lib/base/prefetch.h"
#include "lib/base/slot_table.h"
#include "lib/call/call.h"
#include "lib/call/call_context.h"
#include "lib/call/parked_slots.h"
#include "lib/call/peer_throttles.h"
#include "lib/call/transfers.h"
#include "lib/packet/link.h"

namespace rpc::detail {

/// Gives each call a slot, and completes it exactly once. A slot is reused only after the callee
/// has answered. A "record" is a Call object. See caller_waiting.cc for the slot queue, and
/// caller_shedding.cc for deadlines and shedding.
class Caller : public Timer<CallerTimerTag> {
 public:
  Caller(Link& link, CallContext& context, Transfers& transfers)
      : link_(link),
        context_(context),
        max_message_bytes_(context.config.limits.max_message_bytes),
        transfers_(transfers) {}

  bool is_idle() const { return calls_ == 0; }
  /// An abandoned call counts until the callee answers its Cancel.
  std::uint32_t pending_calls() const { return calls_; }
  void prefetch_slot() const {
    if (free_ != nullptr) prefetch(free_, Call::kHotBytes);
  }

  /// Starts the calls that were made before the session opened.
  void open(const wire::CallLimits& limits);

  /// Starts any kind of call. `buffer`, if not null, holds `payload` and may be moved from. Returns
  /// an empty result if the request is too large, `max_pending_calls` is reached, or the pool is
  /// exhausted.
  StartedCall start_with_checks(MethodId method, Bytes payload, MsgBuf* buffer,
                                const CallOptions& options,
                                const std::shared_ptr<StreamFlow>& stream = nullptr);

  /// The fast path, for a call that has no option but a timeout. Returns an empty result unless the
  /// request can be written to a packet at once.
  StartedCall start(MethodId method, Bytes payload, Duration timeout);

  /// Like `start`, but keeps a copy of the request so that a Channel can retry it, and a failure
  /// goes to `on_failure` instead of the callback. `on_failure` must be the same on every call.
  StartedCall start_retained(MethodId method, bool is_idempotent, Bytes payload, Duration timeout,
                             const std::shared_ptr<FailureHandler>& on_failure);

  /// If the callee has been silent for a while, sends a Ping and holds new calls until the Pong. If
  /// the callee is dead, those calls are then known not to have run.
  void check_callee_if_quiet();
  bool is_checking_callee() const { return is_checking_callee_; }

  /// Gives a call the id that was handed to another thread, so that the thread can cancel it.
  void rename(CallId id, CallId alias);

  /// Completes the call with `status`, without waiting for the callee.
  void abandon(Call& call, absl::Status status);
  void cancel(CallId id);

  /// Fails every call. A request that was sent beyond `reach` is reported as not executed.
  void fail_all(const absl::Status& status, DeliveryBound reach);

  void on_timer();
  void on_deadline(Call& call);

  /// These frame handlers may run a callback. A result of false means a malformed frame.
  void on_response(wire::CallKey key, Bytes payload);
  bool on_response_with_metadata(wire::CallKey key, Bytes body);
  bool on_error(wire::CallKey key, Bytes body, Time arrived_at);
  bool on_fragment(wire::CallKey key, const Fragment& fragment);
  /// Notes that a long response has begun to arrive. Returns false, and does nothing, unless this
  /// is the first that an awaited call sees of it, and the call has no buffer of its own.
  bool begin_pooled_response(wire::CallKey key);
  /// Completes a call, unless it has been abandoned, and lets the callee free the response.
  void on_long_response(wire::CallKey key, ResponseParts parts);
  /// Handles the progress of the call's long response.
  bool on_progress(wire::CallKey key, InboundMessage::Progress progress);
  bool on_return(wire::CallKey key, Bytes body);
  void on_pong(wire::CallKey key);

  /// Returns the call with this key, or null if the callee has answered it.
  Call* find(wire::CallKey key) const {
    Call* const call = record_of(key);
    return call != nullptr && call->state != Call::State::kFree ? call : nullptr;
  }

  OutboundMessage* long_request_in(std::uint32_t slot) const {
    return slot < slots_.size() ? slots_[slot]->long_request.get() : nullptr;
  }

  /// Each updates the timeout in a frame that was lost or delayed and is about to be sent, or
  /// returns false if the frame should be dropped. See `LinkOwner::revise`.
  bool revise_request(wire::CallKey key, std::byte* body);
  bool revise_announcement(wire::CallKey key, std::byte* body) const;

  /// Frees the slots of an idle caller, and lets the callee do the same.
  void trim();

 private:
  /// Unlike `find`, this may return a free record.
  Call* record_of(wire::CallKey key) const {
    if (rarely(wire::slot_of(key) >= slots_.size())) return nullptr;
    Call& call = *slots_[wire::slot_of(key)];
    return usually(call.key == key) ? &call : nullptr;
  }

  void add_slot();
  Call& acquire_slot();
  void release_slot(Call& call);
  void release_failed(Call& call);
  void add_free(Call& call) { call.next_free = std::exchange(free_, &call); }
  Call& take_free() {
    RPC_ASSERT(free_ != nullptr);
    return *std::exchange(free_, free_->next_free);
  }
  void wake_by(Time time) {
    if (rarely(time < due())) context_.callers.schedule(*this, time);
  }

  void hand_off_slot(Call& call);
  Call& take_waiting(wire::CallKey key);
  void remove_waiting(Call& call);
  void hold_back(Call& call);
  bool may_overtake_returned(std::size_t size) const;
  Call& unpark();
  void open_slot();
  bool has_free_slot() const { return free_ != nullptr && !is_checking_callee_; }
  void set_checking_callee(bool is_checking);
  void end_callee_check();
  Time quiet_at() const;
  void retry_held_back();
  Duration retry_round_trip() const;

  bool refuses(Duration timeout);
  void note_overload(const Call& call);
  bool sheds(Call& call, Duration timeout);
  absl::Status overload_error(const absl::Status& reason, MethodId method);
  std::string peer_name() const;

  Call* find(CallId id) const;
  bool may_take_fast_path(Bytes payload, Duration timeout) const;
  Call& start_short(MethodId method, Bytes payload, Duration timeout);
  Call* start_held(MethodId method, Bytes payload, MsgBuf* buffer, const CallOptions& options,
                   std::unique_ptr<CallAttachments> attachments);
  StartedCall start_failed(MethodId method, const absl::Status& reason);
  Duration fill_record(CallContext& context, Call& call, MethodId method, Duration timeout);
  void send_held(Call& call);

  static void begin_response(Call& call);
  void expect_fragments(Call& call, wire::MessageShape shape);
  void complete(Call& call, Bytes payload, ResponseParts* parts);
  void complete_with_copy(Call& call, Bytes payload, Metadata metadata);
  void complete_with_parts(Call& call, ResponseParts parts);
  void complete_with_failure(Call& call, ResponseParts outcome);
  absl::AnyInvocable<void()> take_failure(Call& call, ResponseParts outcome);
  void report_failure(Call& call, absl::Status status, bool none_ran);
  void count_failure(MethodId method, const absl::Status& status);
  void clear_extras(Call& call, bool has_succeeded);
  bool was_sent(const Call& call) const;

  Link& link_;
  CallContext& context_;
  /// The records of the free slots, linked through `Call::next_free`.
  Call* free_ = nullptr;
  SlotTable<std::unique_ptr<Call>> slots_;
  /// Both are 0 until the session opens.
  std::uint16_t max_slots_ = 0;
  std::uint16_t short_message_bytes_ = 0;
  /// A request of this size or more takes `start_with_checks`. Zero turns the fast path off.
  std::uint16_t slow_path_from_bytes_ = 0;
  bool is_checking_callee_ = false;
  std::uint32_t max_message_bytes_;
  std::uint32_t calls_ = 0;
  /// The calls without a slot. The Caller owns their records.
  List<Call, WaitingTag> waiting_;
  /// A record that a waiting call displaced from its slot, kept for reuse.
  std::unique_ptr<Call> spare_;
  /// A new slot starts above this generation, so that the callee does not take its first call for a
  /// duplicate. It covers the calls that were returned, and those before the last `trim`.
  std::uint64_t floor_ = 0;
  /// Null unless the callee has recently returned a call.
  std::unique_ptr<ParkedSlots> parked_;
  Transfers& transfers_;
};

}  // namespace rpc::detail
