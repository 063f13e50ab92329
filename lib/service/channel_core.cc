#include "lib/service/channel_core.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/memory/access.h"
#include "lib/service/channel_call.h"

namespace rpc::detail {
namespace {

absl::Status check_options(const ChannelOptions& options) {
  constexpr std::size_t kMaxSessionsPerServer = 1024;
  const RetryBudget& budget = options.retry_budget;
  const char* problem = nullptr;
  if (options.sessions_per_server == 0 || options.sessions_per_server > kMaxSessionsPerServer) {
    problem = "sessions_per_server must be from 1 to 1024";
  } else if (options.max_attempts == 0) {
    problem = "max_attempts must be at least 1";
  } else if (options.hedge_after && *options.hedge_after <= Duration::zero()) {
    problem = "hedge_after must be more than zero";
  } else if (options.resolve_interval <= Duration::zero()) {
    problem = "resolve_interval must be more than zero";
  } else if (!(budget.tokens_per_call >= 0 && budget.tokens_per_second >= 0 &&
               budget.max_tokens >= 0)) {
    problem = "the numbers of retry_budget must be 0 or more";
  }
  return problem != nullptr ? absl::InvalidArgumentError(problem) : absl::OkStatus();
}

// The seed differs between the channels of different endpoints, and is reproducible in a
// simulation.
Random::result_type seed_for(LoopHandle& loop) {
  return stable_hash(loop.loop.setup().transport->info().address,
                     loop.clock.now().time_since_epoch().count());
}

}  // namespace

ChannelCore::ChannelCore(std::shared_ptr<LoopHandle> loop_handle, const ChannelOptions& options)
    : CallTarget(std::move(loop_handle)),
      max_attempts_(options.max_attempts),
      hedge_after_(options.hedge_after.value_or(Duration::max())),
      // By then a handshake has timed out, and its error is more informative than a plain timeout.
      retry_timeout_(options.retry_timeout.value_or(loop().setup().engine.link.peer_timeout +
                                                    std::chrono::seconds(1))),
      random_(seed_for(*shared)),
      tokens_(options.retry_budget, shared->clock.now()),
      backends_(loop(), options, random_, make_hooks()) {}

BackendSet::Hooks ChannelCore::make_hooks() {
  const auto on_change = [self = self_] {
    if (const auto core = self->lock()) core->on_change();
  };
  const auto on_failure = [self = self_](Backend* backend, FailedCall& failed) {
    if (const auto core = self->lock()) return core->on_retained_failure(backend, failed);
    if (failed.on_done) failed.on_done({}, nullptr, &failed.outcome);
  };
  return {on_change, on_failure};
}

absl::StatusOr<std::shared_ptr<ChannelCore>> ChannelCore::create(std::shared_ptr<LoopHandle> loop,
                                                                 Targets targets,
                                                                 const ChannelOptions& options) {
  absl::Status status = check_options(options);
  status.Update(loop->loop.setup().check(options.session).status());
  if (!status.ok()) return status;
  auto core = std::make_shared<ChannelCore>(loop, options);
  const std::weak_ptr<ChannelCore> weak = *core->self_ = core;
  core->name_ = targets.resolver ? "the channel" : absl::StrJoin(targets.addresses, ",");
  core->targets_ =
      std::make_shared<TargetList>(std::move(loop), std::move(targets), options, [weak] {
        if (const auto self = weak.lock()) {
          self->has_new_targets_ = true;
          self->maintain_soon();
        }
      });
  core->on_shutdown_ = std::make_shared<Mailbox::Task>([weak] {
    if (const auto self = weak.lock()) self->maintain();
  });
  core->loop().on_shutdown(core->on_shutdown_);
  if (status = core->targets_->start(); !status.ok()) return status;
  core->maintain();
  return core;
}

absl::StatusOr<StartedCall> ChannelCore::start(const NewCall& call, CallId alias) {
  CallContext& context = loop().context();
  const std::size_t size = call.payload.size();
  absl::Status refusal =
      check_size("request", request_sizes(call.payload, call.options), shared->max_message_bytes);
  if (context.calls.pending() + waiting_.size() >= context.calls.limit()) {
    refusal.Update(too_many_calls(context.calls.limit()));
  }
  // Refuse the call, or a callback that calls again after every failure would keep the shutdown
  // from finishing.
  if (loop().engine().is_shutting_down() && !backends_.balancer().has_ready())
    refusal.Update(unavailability());
  std::optional<MsgBuf> payload;
  if (refusal.ok()) {
    payload = hold_payload(call.payload, call.buffer, [&](std::size_t bytes) {
      return context.pool.allocate(bytes, Purpose::kRequest);
    });
    if (!payload) refusal = pool_exhausted(size, context.pool.limit_bytes());
  }
  if (!refusal.ok()) {
    ++context.counters.calls_refused;
    return refusal;
  }

  const MethodInfo& method = call.method;
  context.method_names.set(method);
  fast_path_methods_.set(
      method.id, !is_intercepted() && !(method.is_idempotent && hedge_after_ != Duration::max()));
  const Time now = context.clock.refresh();
  // Count the fast-path calls so far, since the call rate decides whether more may follow this one.
  end_untimed_calls();
  count_calls(1);
  sampler_.measure(now);
  if (sampler_.gap() != 0 && waiting_.empty() && backends_.balancer().has_ready())
    allow_untimed_calls();

  const CallId id = alias != CallId() ? alias : context.directory.new_alias();
  const Time deadline = call.options.timeout ? after(now, *call.options.timeout) : kNever;
  ChannelCall& made = ChannelCall::create(*this, id, method, *std::move(payload), deadline);
  made.begin(call, call.stream == nullptr && sampler_.take_probe());
  return StartedCall{&made.on_done, id};
}

[[gnu::noinline]] bool ChannelCore::choose_backend() {
  Balancer& balancer = backends_.balancer();
  const std::uint32_t calls =
      std::min(balancer.calls_per_choice(untimed_calls_), untimed_calls_left_);
  Backend* const chosen = calls != 0 ? balancer.choose({}) : nullptr;
  if (chosen == nullptr) return false;
  chosen_caller_ = chosen->session()->caller;
  chosen_on_failure_ = chosen->on_failure;
  chosen_calls_left_ = calls;
  untimed_calls_left_ -= calls;
  return true;
}

[[gnu::noinline]] void ChannelCore::undo_choice() {
  ++chosen_calls_left_;
  backends_.balancer().undo_choice();
}

void ChannelCore::allow_untimed_calls() {
  constexpr std::uint32_t kAnyNumber = 1 << 20;
  untimed_calls_ = untimed_calls_left_ =
      backends_.balancer().weighs_latency() ? sampler_.gap() : kAnyNumber;
  if (std::exchange(has_sampling_timer_, true)) return;
  // End the allowance after a while, or the first calls after a pause would not be timed.
  loop().run_after(std::chrono::milliseconds(1), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) {
      self->has_sampling_timer_ = false;
      self->end_untimed_calls();
    }
  });
}

void ChannelCore::end_untimed_calls() {
  count_calls(std::exchange(untimed_calls_, 0) - std::exchange(untimed_calls_left_, 0) -
              std::exchange(chosen_calls_left_, 0));
}

void ChannelCore::count_calls(std::uint32_t calls) {
  tokens_.count_calls(calls);
  sampler_.count_calls(calls);
}

void ChannelCore::on_retained_failure(Backend* backend, FailedCall& failed) {
  // Count the fast-path calls first, since a retry may need the tokens that they have earned.
  end_untimed_calls();
  ChannelCall& call =
      ChannelCall::create(*this, failed.id, failed.method,
                          copy_anywhere(&loop().context().pool, failed.payload), failed.deadline);
  call.on_done = std::move(failed.on_done);
  const bool was_cancelled = std::ranges::find(just_cancelled_, failed.id) != just_cancelled_.end();
  call.resume(backend, std::move(failed.outcome), was_cancelled);
}

void ChannelCore::cancel(CallId id) {
  if (const auto found = calls_.find(id.value); found != calls_.end())
    return found->second->cancel();
  backends_.for_each_session([id](SessionHandle& session) { session.cancel(id); });
  // If the call has already failed on its session, that failure is queued ahead of the task below,
  // and so still finds the id in the list.
  just_cancelled_.push_back(id);
  loop().context().upcalls.defer(
      [self = shared_from_this()] { self->just_cancelled_.pop_front(); });
}

// A session is in the middle of an update, so maintenance is deferred to later in the pass.
void ChannelCore::on_change() {
  end_untimed_calls();
  backends_.balancer().find_ready();
  maintain_soon();
}

void ChannelCore::maintain_soon() {
  if (std::exchange(is_maintenance_due_, true)) return;
  run_soon(*shared, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->maintain();
  });
}

void ChannelCore::maintain() {
  is_maintenance_due_ = false;
  if (std::exchange(has_new_targets_, false)) {
    end_untimed_calls();
    backends_.set_addresses(targets_->addresses());
  }
  const Time now = loop().context().clock.refresh();
  const Time next_check =
      backends_.maintain(now, !waiting_.empty() && !backends_.balancer().has_ready());
  if (backends_.empty() || backends_.has_server_down()) targets_->refresh_soon();
  // `advance` may erase its own call from the map, but no other, since it runs no application code.
  for (auto next = waiting_.begin(); next != waiting_.end();) (next++)->second->advance();
  loop().task_timers().cancel(maintenance_timer_);
  if (next_check == kNever) return;
  maintenance_timer_ = loop().run_after(until(next_check, now), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->maintain();
  });
}

bool ChannelCore::is_idle() const {
  bool has_calls = !calls_.empty();
  backends_.for_each_session(
      [&](const SessionHandle& session) { has_calls |= pending_calls(session) != 0; });
  return !has_calls && !loop().context().upcalls.has_deferred();
}

void ChannelCore::release() {
  // Go through the mailbox, so that the calls that other threads have posted start first.
  shared->mailbox.post([self = shared_from_this()] { self->close_when_idle(); });
}

// The timer's reference is what keeps this object, and so its sessions, alive.
void ChannelCore::close_when_idle() {
  if (is_idle()) return backends_.close();
  loop().run_after(std::chrono::milliseconds(10),
                   [self = shared_from_this()] { self->close_when_idle(); });
}

absl::Status ChannelCore::unavailability() const {
  if (loop().engine().is_shutting_down())
    return make_status(Cause::kShuttingDown, "this endpoint is shutting down");
  return backends_.empty() ? targets_->status() : backends_.first_error();
}

bool ChannelCore::is_permanently_unavailable() const {
  if (loop().engine().is_shutting_down()) return true;
  return backends_.empty() ? targets_->is_hopeless() : backends_.is_misconfigured();
}

}  // namespace rpc::detail
