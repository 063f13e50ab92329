// A call on a channel, through all of its attempts.
#pragma once

#include <absl/container/inlined_vector.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "lib/service/back_off.h"
#include "lib/service/channel_core.h"

namespace rpc::detail {

/// A call either has attempts in flight, or is waiting for a server or for the end of a back-off.
/// Its callback runs only from an attempt's callback or from a deferred task, never inside `call`
/// or `cancel`.
class ChannelCall : public std::enable_shared_from_this<ChannelCall> {
 public:
  /// Creates a call, which the channel owns until it ends. `begin` or `resume` must be called next.
  static ChannelCall& create(ChannelCore& channel, CallId id, const MethodInfo& method,
                             MsgBuf payload, Time deadline);
  ChannelCall(ChannelCore& channel, CallId id, const MethodInfo& method, MsgBuf payload,
              Time deadline);

  void begin(const NewCall& call, bool is_probe);
  /// Continues a call whose first attempt took the fast path and failed. `backend` is null if it
  /// has been removed.
  void resume(Backend* backend, ResponseParts failure, bool was_cancelled);

  /// Re-evaluates a waiting call: starts an attempt if that is now possible, or fails the call if
  /// it never will be.
  void advance();
  void cancel();

  Callback on_done;

 private:
  struct Attempt {
    std::uint32_t number = 0;
    std::shared_ptr<Backend> backend;
    SharedSession session;
    CallId id;
    Time started_at;
    std::uint32_t calls_ahead = 0;
  };

  EventLoop& loop() const { return channel_->loop(); }
  Balancer& balancer() const { return channel_->backends_.balancer(); }
  Backend* choose(bool is_probe = false) const;
  bool take_token(Time now) const;
  void set_timer(Time due);
  void stop_waiting();

  void start_attempt(Backend& backend, Time now);
  void hedge();
  void on_attempt_end(std::uint32_t number, Response& response);
  void on_failure(Backend* backend, ResponseParts failure);
  bool retry(Retry kind, ResponseParts& failure, Time now);
  void wait(Time now);

  void succeed(const Backend& backend, Response& response);
  void give_up(Cause cause, std::string_view reason);
  void fail(ResponseParts failure);
  void end();

  const std::shared_ptr<ChannelCore> channel_;
  const CallId id_;
  const std::uint64_t serial_;
  const MethodId method_;
  const bool is_idempotent_;
  const Time deadline_;
  MsgBuf payload_;
  CallAttachments attachments_;
  std::span<std::byte> response_buffer_;
  std::optional<std::uint64_t> key_;

  absl::InlinedVector<Attempt, 1> attempts_;
  std::uint32_t attempts_made_ = 0;
  /// The number of failed attempts that may have run.
  std::uint32_t possible_runs_ = 0;
  std::uint32_t permanent_refusals_ = 0;
  /// The furthest that any failed attempt may have got.
  Execution execution_ = Execution::kNotExecuted;
  /// The hashes of the servers that the call has tried since it last backed off.
  absl::InlinedVector<std::uint64_t, 3> tried_;
  absl::Status last_error_;
  /// Set while the call waits for an untried server to connect. It is the outcome if none does.
  std::unique_ptr<ResponseParts> refusal_;

  /// For a call with no deadline, it is set when the call first has to wait or be retried.
  Time give_up_at_ = deadline_;
  Time not_before_;
  BackOff back_off_{std::chrono::milliseconds(1), std::chrono::milliseconds(100)};
  TimerId timer_;
  bool is_cancelled_ = false;
  bool has_ended_ = false;
};

}  // namespace rpc::detail
