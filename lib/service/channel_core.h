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
#include "lib/service/call_pace.h"
#include "lib/service/method_set.h"
#include "lib/service/retry_policy.h"
#include "lib/service/target_list.h"

namespace rpc::detail {

class ChannelCall;

/// A call has one of two forms. A short one goes straight to a session, which retains its request,
/// and the channel hears of it only if it fails. That one then becomes a ChannelCall, as does from
/// the start any call that is long, has to wait, may be hedged, or is timed: see CallPace.
class ChannelCore final : public CallTarget, public std::enable_shared_from_this<ChannelCore> {
 public:
  static absl::StatusOr<std::shared_ptr<ChannelCore>> create(std::shared_ptr<LoopHandle> loop,
                                                             Targets targets,
                                                             const ChannelOptions& options);
  ChannelCore(std::shared_ptr<LoopHandle> loop, const ChannelOptions& options);

  /// Starts a call in the first form, if it can have that. Any thread.
  StartedCall start_retained(MethodId method, bool is_idempotent, Bytes payload,
                             const CallOptions& options) {
    if (rarely(!shared->owner.is_current()) || rarely(!plain_methods_.contains(method)) ||
        !needs_no_setup(options) || (rarely(calls_for_choice_ == 0) && !choose_again())) {
      return {};
    }
    --calls_for_choice_;
    shared->notice_work();
    const StartedCall started =
        chosen_caller_->start_retained(method, is_idempotent, payload, options, chosen_on_failure_);
    if (rarely(started.on_done == nullptr)) take_back_choice();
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

  /// For when the last handle has gone. Its sessions close once its calls have ended. Any thread.
  void release();

  bool is_idle() const;
  std::vector<ServerStatus> servers() const { return backends_.statuses(); }

  /// Set before any call is made, if the endpoint may be left with nobody to poll it.
  std::function<void()> wake_thread;

 private:
  friend class ChannelCall;

  EventLoop& loop() const { return shared->loop; }
  BackendSet::Hooks make_hooks();

  bool choose_again();
  /// For a call that needs the second form after all, and must not be counted twice.
  void take_back_choice();
  /// Lets the next calls have the first form.
  void allow_untimed_calls();
  /// Takes that back, and counts those that did.
  void end_untimed_calls();
  void count_calls(std::uint32_t calls);
  void on_retained_failure(Backend* backend, FailedCall& failed);

  void on_change();
  void maintain_soon();
  void maintain();
  void close_when_idle();

  /// Why a call has no server to go to.
  absl::Status unavailability() const;
  /// Whether waiting for one would be in vain.
  bool is_hopeless() const;

  // What each call in the first form touches comes first.
  std::uint32_t calls_for_choice_ = 0;
  Caller* chosen_caller_ = nullptr;
  std::shared_ptr<FailureHandler> chosen_on_failure_;
  /// The methods that have been named, and are not hedged.
  MethodSet plain_methods_;
  /// How many calls were last allowed to go untimed, and how many of those have no choice yet.
  std::uint32_t untimed_calls_ = 0;
  std::uint32_t untimed_calls_left_ = 0;
  bool has_pace_timer_ = false;

  std::string name_;
  const std::uint32_t max_attempts_;
  const Duration hedge_after_;
  const Duration retry_timeout_;
  Random random_;
  RetryTokens tokens_;
  CallPace pace_;
  /// Lets the hooks, which are made before anything owns this object, find it while it lasts.
  const std::shared_ptr<std::weak_ptr<ChannelCore>> self_ =
      std::make_shared<std::weak_ptr<ChannelCore>>();
  BackendSet backends_;
  std::shared_ptr<TargetList> targets_;
  bool has_new_targets_ = false;

  absl::flat_hash_map<std::uint64_t, std::shared_ptr<ChannelCall>> calls_;
  /// Those with no attempt under way, in the order in which they began.
  std::map<std::uint64_t, ChannelCall*> waiting_;
  std::uint64_t last_serial_ = 0;
  /// Cancelled in this pass, and perhaps about to be handed over as failed.
  std::deque<CallId> just_cancelled_;

  bool is_maintenance_due_ = false;
  TimerId maintenance_timer_;
  std::shared_ptr<Mailbox::Task> on_shutdown_;
};

}  // namespace rpc::detail
