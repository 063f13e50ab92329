#include "lib/endpoint/call_target.h"

#include <optional>

#include "lib/base/status.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/endpoint/submission.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

using SharedTarget = std::shared_ptr<CallTarget>;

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
  const absl::StatusOr<CallId> id = submission.launch(deliver_to(wait), wait);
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
                                   Lender* lender) {
  Submission submission{target, std::move(call), lender};
  if (absl::Status status = submission.set_up(); !status.ok()) return status;
  return submission.launch(std::move(on_done));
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
  if (!*hold) {
    submission.lender = lender;
    return wait_on_other_thread(submission, wait);
  }

  const CallOptions& options = submission.call.options;
  const Time deadline = submission.deadline();
  const absl::StatusOr<CallId> id = submission.launch(deliver_to(wait));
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
