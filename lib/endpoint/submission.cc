#include "lib/endpoint/submission.h"

#include <optional>
#include <string>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/call_setup.h"
#include "lib/endpoint/call_wait.h"
#include "lib/endpoint/event_loop.h"
#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

absl::Status report_refusal(const Submission& submission, const absl::Status& status) {
  if (submission.setup != nullptr)
    submission.setup->report(failure(status, Execution::kNotExecuted));
  return status;
}

Callback with_setup(const Submission& submission, Callback& on_done) {
  const auto& [target, call, lender, setup] = submission;
  Callback all = setup != nullptr ? CallSetup::wrap(setup, std::move(on_done)) : std::move(on_done);
  return lender != nullptr ? lender->on_own_thread(std::move(all)) : std::move(all);
}

/// Endpoint's thread only. After an error `on_done` is untouched, and the interceptors have not
/// been notified.
absl::StatusOr<CallId> start_call(const Submission& submission, Callback& on_done, CallId alias) {
  const auto& [target, call, lender, setup] = submission;
  const absl::StatusOr<StartedCall> started = target->start(call, alias);
  if (setup != nullptr) setup->release_bodies();
  if (!started.ok()) return started.status();
  target->shared->wake_simulator();
  *started->on_done = with_setup(submission, on_done);
  if (setup != nullptr) setup->cancel_with_parent(target, alias != CallId() ? alias : started->id);
  return started->id;
}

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
  const Time deadline = submission.deadline();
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
      const absl::StatusOr<CallId> id = start_call(posted, on_done, alias);
      request = {};
      if (id.ok()) return;
      Callback refused = with_setup(posted, on_done);
      fail_callback(refused, id.status(), Execution::kNotExecuted);
    };
  });
  if (!status.ok()) return status;
  submission.target->on_posted();
  return alias;
}

}  // namespace

absl::Status Submission::set_up() {
  if (!CallSetup::is_needed(*target, call.options)) return absl::OkStatus();
  setup = std::make_shared<CallSetup>();
  absl::Status status = setup->apply(*target, call);
  return status.ok() ? status : report_refusal(*this, status);
}

Time Submission::deadline() const {
  return call.options.timeout ? after(target->shared->clock.now(), *call.options.timeout) : kNever;
}

absl::StatusOr<CallId> Submission::launch(Callback&& on_done,
                                          const std::shared_ptr<CallWait>& wait) const {
  absl::StatusOr<CallId> id = target->shared->owner.is_current()
                                  ? start_call(*this, on_done, CallId())
                                  : post_call(*this, on_done, wait);
  if (!id.ok()) return report_refusal(*this, id.status());
  return id;
}

}  // namespace rpc::detail
