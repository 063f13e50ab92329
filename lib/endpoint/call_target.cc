#include "lib/endpoint/call_target.h"

#include <optional>
#include <string>

#include "lib/base/status.h"
#include "lib/endpoint/call_setup.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

using SharedTarget = std::shared_ptr<CallTarget>;

/// A call that has not yet been started on its target.
struct Submission {
  absl::Status set_up() {
    if (!CallSetup::is_needed(*target, call.options)) return absl::OkStatus();
    setup = std::make_shared<CallSetup>();
    absl::Status status = setup->apply(*target, call);
    return status.ok() ? status : refuse(status);
  }

  absl::Status refuse(const absl::Status& status) const {
    if (setup != nullptr) setup->report(failure(status, Execution::kNotExecuted));
    return status;
  }

  /// Endpoint's thread only. After an error `on_done` is untouched, and the interceptors have not
  /// been notified.
  absl::StatusOr<CallId> start(Callback& on_done, CallId alias) const {
    const absl::StatusOr<StartedCall> started = target->start(call, alias);
    if (setup != nullptr) setup->release_bodies();
    if (!started.ok()) return started.status();
    target->shared->wake_simulator();
    *started->on_done = with_setup(on_done);
    if (setup != nullptr)
      setup->cancel_with_parent(target, alias != CallId() ? alias : started->id);
    return started->id;
  }

  Callback with_setup(Callback& on_done) const {
    Callback all =
        setup != nullptr ? CallSetup::wrap(setup, std::move(on_done)) : std::move(on_done);
    return lender != nullptr ? lender->on_own_thread(std::move(all)) : std::move(all);
  }

  SharedTarget target;
  NewCall call;
  /// If not null, the callback must not run on a thread that has borrowed the endpoint.
  Lender* lender = nullptr;
  std::shared_ptr<CallSetup> setup = nullptr;
};

/// Hands the call to the endpoint's thread, which starts it at the beginning of its next pass. The
/// call has no slot yet, so the id that is returned is an alias.
absl::StatusOr<CallId> post_call(const Submission& submission, Callback& on_done,
                                 std::shared_ptr<CallWait> wait) {
  if (absl::Status refusal = submission.target->refusal(); !refusal.ok()) return refusal;
  const NewCall& call = submission.call;
  LoopHandle& loop = *submission.target->shared;
  const MessageSizes sizes = request_sizes(call.payload, call.options);
  if (!sizes.fit(loop.max_message_bytes))
    return check_size("request", sizes, loop.max_message_bytes);
  // Copy the payload here, to avoid doing so under the mailbox's lock.
  std::optional<MsgBuf> copy = MsgBuf();
  if (call.buffer == nullptr) {
    copy = hold_payload(call.payload, nullptr, [&](std::size_t size) {
      return loop.memory->allocate_on_heap(size, Purpose::kRequest);
    });
  }
  if (!copy) return pool_exhausted(call.payload.size(), loop.memory->limit_bytes());
  const Time deadline =
      call.options.timeout ? after(loop.clock.now(), *call.options.timeout) : kNever;
  const CallId alias = CallDirectory::foreign_alias(++loop.calls_from_other_threads);
  // A waiting thread may time out and free the method's name before the task runs.
  std::string name(wait != nullptr ? call.method.name : "");
  absl::Status status = loop.mailbox.offer([&]() -> Mailbox::Task {
    return [posted = submission, deadline, alias, wait = std::move(wait), name = std::move(name),
            request = std::move(call.buffer != nullptr ? *call.buffer : *copy),
            on_done = std::move(on_done)]() mutable {
      // If the waiting thread claimed the call first, it has reported that the call did not run. A
      // zero timeout then keeps the call from being sent.
      const bool is_wanted = wait == nullptr || wait->claim();
      posted.call.options.timeout =
          is_wanted ? until(deadline, posted.target->shared->clock.now()) : Duration::zero();
      if (wait != nullptr) posted.call.method.name = name;
      posted.call.payload = request.bytes();
      posted.call.buffer = &request;
      const absl::StatusOr<CallId> id = posted.start(on_done, alias);
      request = {};
      if (id.ok()) return;
      Callback refused = posted.with_setup(on_done);
      fail_callback(refused, id.status(), Execution::kNotExecuted);
    };
  });
  if (!status.ok()) return status;
  submission.target->on_posted();
  return alias;
}

absl::StatusOr<CallId> launch(const Submission& submission, Callback&& on_done,
                              const std::shared_ptr<CallWait>& wait = nullptr) {
  absl::StatusOr<CallId> id = submission.target->shared->owner.is_current()
                                  ? submission.start(on_done, CallId())
                                  : post_call(submission, on_done, wait);
  if (!id.ok()) return submission.refuse(id.status());
  return id;
}

Callback deliver_to(std::shared_ptr<CallWait> wait) {
  return [wait = std::move(wait)](Response response) { wait->deliver(std::move(response)); };
}

/// Sleeps until the endpoint's thread completes the call, or until the timeout and a grace period
/// have passed.
Response sleep_on_call(const Submission& submission, CallWait& wait, Duration time_left) {
  const Duration limit = longest_sleep(time_left);
  if (std::optional<Response> response = wait.take(limit)) return *std::move(response);
  return failure(
      make_status(Cause::kDeadlineExceeded,
                  call_message(submission.target->name(), submission.call.method, kNotPolling)),
      wait.claim() ? Execution::kNotExecuted : Execution::kUnknown);
}

Response wait_on_other_thread(Submission& submission, const std::shared_ptr<CallWait>& wait) {
  CallOptions& options = submission.call.options;
  const Duration timeout = options.timeout.value_or(Duration::max());
  // If this wait can time out without the loop's knowledge, the loop must not write to the caller's
  // buffer. The response is copied there below instead.
  std::span<std::byte> destination;
  if (timeout < wire::RequestHeader::kNoTimeout ||
      submission.target->shared->clock.simulated() != nullptr) {
    std::swap(destination, options.response_buffer);
  }
  const absl::StatusOr<CallId> id = launch(submission, deliver_to(wait), wait);
  if (!id.ok()) return failure(id.status(), Execution::kNotExecuted);
  Response response = sleep_on_call(submission, *wait, timeout);
  if (response.ok()) fit_response(*Access::parts(response), destination);
  return Response(*Access::parts(response));
}

/// Returns when the call has ended, or another thread wants the endpoint.
void poll_for_call(CallTarget& target, CallId id, const CallWait& wait) {
  EventLoop& loop = target.shared->loop;
  try {
    loop.run([&] { return wait.has_response() || target.shared->owner.is_wanted(); },
             Duration::max(), EventLoop::Interrupts::kNone);
  } catch (...) {
    // A simulated wait runs other endpoints, which may throw. Finish the call before unwinding,
    // since it must not outlive its `response_buffer`.
    target.cancel(id);
    while (!wait.has_response()) loop.poll();
    throw;
  }
}

}  // namespace

Response failure(absl::Status status, Execution execution) {
  ResponseParts parts{.payload = {}, .status = std::move(status), .execution = execution};
  return Response(parts);
}

absl::StatusOr<CallId> submit_call(const SharedTarget& target, NewCall call, Callback&& on_done,
                                   Lender* lender, OptionalDuration* final_timeout) {
  Submission submission{target, std::move(call), lender};
  if (absl::Status status = submission.set_up(); !status.ok()) return status;
  if (final_timeout != nullptr) *final_timeout = submission.call.options.timeout;
  return launch(submission, std::move(on_done));
}

Response wait_for_call(const SharedTarget& target, NewCall call, Lender* lender) {
  LoopHandle& shared = *target->shared;
  std::optional<OwnerThread::Hold> hold(shared.owner);
  if (*hold) shared.loop.check_may_poll();
  Submission submission{target, std::move(call)};
  if (absl::Status status = submission.set_up(); !status.ok()) {
    return failure(std::move(status), Execution::kNotExecuted);
  }
  // Borrow the endpoint only after the interceptors have run, since they may wait for other
  // threads' calls.
  if (!*hold && lender != nullptr) {
    lender->try_to_lend();
    // Poll once before sending, since a server may have disconnected while nobody was polling.
    if (hold.emplace(shared.owner)) shared.loop.poll();
  }
  const auto wait = std::make_shared<CallWait>(shared.clock);
  if (!*hold) return wait_on_other_thread(submission, wait);

  const CallOptions& options = submission.call.options;
  const Time deadline = options.timeout ? after(shared.clock.now(), *options.timeout) : kNever;
  const absl::StatusOr<CallId> id = launch(submission, deliver_to(wait));
  if (!id.ok()) return failure(id.status(), Execution::kNotExecuted);
  poll_for_call(*target, *id, *wait);
  if (wait->has_response()) return *wait->take(Duration::max());

  // Another thread is adopting the endpoint, and will complete the call. With a `response_buffer`
  // the wait has no time limit, since that thread may write to the buffer until then.
  wait->claim();
  const Duration time_left =
      options.response_buffer.empty() ? until(deadline, shared.clock.now()) : Duration::max();
  hold.reset();
  return sleep_on_call(submission, *wait, time_left);
}

void cancel_call(const SharedTarget& target, CallId id) {
  auto cancel = [target, id] {
    target->cancel(id);
    target->shared->wake_simulator();
  };
  // A call from another thread may still be in the mailbox, and the cancel must not overtake it.
  const OwnerThread::Hold hold(target->shared->owner);
  if (hold && !CallDirectory::is_foreign(id)) return cancel();
  target->shared->mailbox.post(std::move(cancel));
}

}  // namespace rpc::detail
