// The part of a Channel that runs on its endpoint's thread.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lib/endpoint/call_target.h"
#include "lib/service/backend_set.h"
#include "lib/service/latency_sampler.h"
#include "lib/service/method_set.h"
#include "lib/service/retry_policy.h"
#include "lib/service/target_list.h"

namespace rpc::detail {

class ChannelCall;

/// A call takes one of two paths. In `start` it becomes a ChannelCall, which can wait, retry, hedge
/// and measure the server's latency. On the fast path, `start_retained`, a short call goes straight
/// to a session's Caller, which retains a copy of the request. Such a call is "untimed": the
/// channel hears of it only if it fails, and then makes a ChannelCall from the copy.
///
/// The fast path begins disabled. `start` enables it for up to 1 ms at a time, if calls are
/// frequent (see LatencySampler).
class ChannelCore final : public CallTarget, public std::enable_shared_from_this<ChannelCore> {
 public:
  static absl::StatusOr<std::shared_ptr<ChannelCore>> create(std::shared_ptr<LoopHandle> loop,
                                                             Targets targets,
                                                             const ChannelOptions& options);
  ChannelCore(std::shared_ptr<LoopHandle> loop, const ChannelOptions& options);

  /// Starts a call on the fast path, or starts nothing if the call does not qualify. Any thread.
  StartedCall start_retained(MethodId method, bool is_idempotent, Bytes payload, Duration timeout) {
    if (rarely(!shared->owner.is_current()) || rarely(!fast_path_methods_.contains(method)) ||
        (rarely(chosen_calls_left_ == 0) && !choose_backend())) {
      return {};
    }
    --chosen_calls_left_;
    shared->wake_simulator();
    const StartedCall started =
        chosen_caller_->start_retained(method, is_idempotent, payload, timeout, chosen_on_failure_);
    if (rarely(started.on_done == nullptr)) undo_choice();
    return started;
  }

  std::string_view name() const override { return name_; }
  bool is_intercepted() const override { return !shared->interceptors.empty(); }
  absl::Status refusal() const override { return absl::OkStatus(); }
  void on_posted() const override {
    if (wake_thread) wake_thread();
  }
  absl::StatusOr<StartedCall> start(const NewCall& call, CallId alias) override;
  void cancel(CallId id) override;

  /// The resolver may capture whatever owns the last handle, and so must not outlive it. Any
  /// thread.
  void stop_resolving() { targets_->stop(); }
  /// Called when the last handle is destroyed. The sessions close once the channel's calls have
  /// ended. Any thread.
  void release();

  /// Keeps the resolver off the threads that borrow the endpoint. `lender` must outlive the loop.
  void set_lender(Lender& lender) { targets_->set_lender(lender); }

  bool is_idle() const;
  std::vector<ServerStatus> servers() const { return backends_.statuses(); }

  /// Wakes the channel's own thread, which may not be polling. It is set before any call is made,
  /// and is empty on the application's endpoint.
  std::function<void()> wake_thread;

 private:
  friend class ChannelCall;

  EventLoop& loop() const { return shared->loop; }
  BackendSet::Hooks make_hooks();

  /// Chooses the backend for the next few fast-path calls. Returns false if the fast path is
  /// disabled, or the balancer has no backend for it.
  bool choose_backend();
  /// Reverts the accounting for a call that could not take the fast path after all, so that it is
  /// not counted twice.
  void undo_choice();
  /// Lets the next calls take the fast path.
  void allow_untimed_calls();
  /// Disables the fast path, and counts the calls that took it.
  void end_untimed_calls();
  /// Credits the calls to the retry budget and to the measured call rate.
  void count_calls(std::uint32_t calls);
  void on_retained_failure(Backend* backend, FailedCall& failed);

  void on_change();
  void maintain_soon();
  void maintain();
  void close_when_idle();

  /// Returns the error that explains why no server is available.
  absl::Status unavailability() const;
  /// Whether waiting for a server is pointless, because of a shutdown or a configuration error.
  bool is_permanently_unavailable() const;

  // The fields that the fast path touches come first, to share cache lines.
  /// How many more calls may go to `chosen_caller_` before the balancer chooses again.
  std::uint32_t chosen_calls_left_ = 0;
  Caller* chosen_caller_ = nullptr;
  std::shared_ptr<FailureHandler> chosen_on_failure_;
  /// The methods that may take the fast path: their names have been recorded, and they are neither
  /// hedged nor intercepted.
  MethodSet fast_path_methods_;
  /// How many untimed calls were last allowed, and how many of those have not yet been assigned to
  /// a backend.
  std::uint32_t untimed_calls_ = 0;
  std::uint32_t untimed_calls_left_ = 0;
  bool has_sampling_timer_ = false;

  std::string name_;
  const std::uint32_t max_attempts_;
  const Duration hedge_after_;
  const Duration retry_timeout_;
  Random random_;
  RetryTokens tokens_;
  LatencySampler sampler_;
  /// Gives the hooks a weak reference to this object. They are created in the constructor, where
  /// `weak_from_this` is still empty.
  const std::shared_ptr<std::weak_ptr<ChannelCore>> self_ =
      std::make_shared<std::weak_ptr<ChannelCore>>();
  BackendSet backends_;
  std::shared_ptr<TargetList> targets_;
  bool has_new_targets_ = false;

  absl::flat_hash_map<std::uint64_t, std::shared_ptr<ChannelCall>> calls_;
  /// The calls with no attempt in flight, in the order in which they began.
  std::map<std::uint64_t, ChannelCall*> waiting_;
  std::uint64_t last_serial_ = 0;
  /// Fast-path calls that were cancelled in this pass. Their failures may already be queued, and
  /// must not be retried.
  std::deque<CallId> just_cancelled_;

  bool is_maintenance_due_ = false;
  TimerId maintenance_timer_;
  std::shared_ptr<Mailbox::Task> on_shutdown_;
};

}  // namespace rpc::detail
