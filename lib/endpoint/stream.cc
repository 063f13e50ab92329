#include "librpc/stream.h"

#include <absl/cleanup/cleanup.h>

#include <chrono>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/stream_state.h"
#include "lib/endpoint/submission.h"
#include "lib/memory/access.h"

namespace rpc {
namespace detail {
namespace {

using Event = StreamState::Event;

StreamState& state_of(const Stream& stream) {
  const std::shared_ptr<StreamState>& state = Access::handle(stream);
  if (rarely(state == nullptr)) throw UsageError("this Stream has been moved from");
  return *state;
}

struct ReadLoop {
  Stream stream;
  absl::AnyInvocable<void(Bytes)> on_message;
  absl::AnyInvocable<void(const absl::Status&)> on_end;
};

void read_later(std::unique_ptr<ReadLoop> loop) {
  const Stream stream = loop->stream;
  stream.on_readable([loop = std::move(loop)]() mutable {
    // Reading continues even if `on_message` throws.
    absl::Cleanup go_on = [&loop] { read_later(std::move(loop)); };
    StreamState& state = state_of(loop->stream);
    while (const std::optional<Bytes> message = state.try_read()) {
      if (loop->on_message) loop->on_message(*message);
    }
    if (!state.is_at_end()) return;
    std::move(go_on).Cancel();
    if (loop->on_end) loop->on_end(state.status());
  });
}

}  // namespace

absl::StatusOr<ClientStream> open_stream(const std::shared_ptr<CallTarget>& target, NewCall call,
                                         Lender* lender) {
  if (!call.options.response_buffer.empty()) {
    return absl::InvalidArgumentError("a stream cannot have a response_buffer; use response_body");
  }
  const auto state = std::make_shared<StreamState>(target->shared, /*is_caller=*/true, lender);
  call.stream = {state, &state->flow()};
  Submission submission{target, std::move(call), lender};
  if (absl::Status status = submission.set_up(); !status.ok()) return status;
  const absl::StatusOr<CallId> id =
      submission.launch([state](Response outcome) { state->on_call_ended(std::move(outcome)); });
  if (!id.ok()) return id.status();
  state->set_call(target, *id, submission.deadline());
  // The application's handles get their own reference count, so that dropping the last one can
  // cancel the call while the library still holds the state.
  return Access::to_stream<ClientStream>(
      {state.get(), [state](StreamState* dropped) { dropped->on_last_handle_dropped(); }});
}

[[gnu::noinline]] const absl::Status& stream_full() {
  static const auto& status = *new absl::Status(make_status(
      Cause::kOverloaded, "the stream's reader is a window behind; wait until it is writable"));
  return status;
}

bool wait_for_readable(const Stream& stream, absl::AnyInvocable<void()>& task) {
  return state_of(stream).wait_for(Event::kReadable, task);
}

bool wait_for_writable(const Stream& stream, absl::AnyInvocable<void()>& task) {
  return state_of(stream).wait_for(Event::kWritable, task);
}

}  // namespace detail

using detail::state_of;

absl::Status Stream::write(Bytes message) const {
  std::optional<absl::Status> status = state_of(*this).try_write(message);
  if (!status) return detail::stream_full();
  return *std::move(status);
}

absl::Status Stream::write_and_wait(Bytes message) const {
  detail::StreamState& state = state_of(*this);
  state.check_may_block();
  while (true) {
    if (std::optional<absl::Status> status = state.try_write(message)) {
      state.poll_if_owner(Duration::zero());
      return *std::move(status);
    }
    state.block_until(detail::Event::kWritable);
  }
}

bool Stream::is_writable() const { return state_of(*this).is_writable(); }

void Stream::on_writable(absl::AnyInvocable<void()> task) const {
  state_of(*this).run_when(detail::Event::kWritable, std::move(task));
}

std::optional<Bytes> Stream::try_read() const { return state_of(*this).try_read(); }

std::optional<Bytes> Stream::read_and_wait() const {
  detail::StreamState& state = state_of(*this);
  state.check_may_block();
  // A window of messages can take a slow reader longer than the peer's timeout.
  state.poll_if_owner(std::chrono::milliseconds(1));
  while (true) {
    if (const std::optional<Bytes> message = state.try_read()) return message;
    if (state.is_at_end()) return std::nullopt;
    state.block_until(detail::Event::kReadable);
  }
}

bool Stream::is_at_end() const { return state_of(*this).is_at_end(); }

void Stream::on_readable(absl::AnyInvocable<void()> task) const {
  state_of(*this).run_when(detail::Event::kReadable, std::move(task));
}

void Stream::read_each(absl::AnyInvocable<void(Bytes)> on_message,
                       absl::AnyInvocable<void(const absl::Status&)> on_end) const {
  detail::read_later(std::make_unique<detail::ReadLoop>(
      detail::ReadLoop{*this, std::move(on_message), std::move(on_end)}));
}

absl::Status Stream::status() const { return state_of(*this).status(); }

void Stream::cancel(const absl::Status& reason) const { state_of(*this).cancel(reason); }

void ClientStream::close_writes() const { state_of(*this).close_writes(); }

void ClientStream::finish(Callback on_done) const {
  state_of(*this).start_finishing();
  absl::AnyInvocable<void()> report = [state = handle_, on_done = std::move(on_done)]() mutable {
    Response outcome = state->take_outcome();
    detail::Access::forward(outcome, on_done);
  };
  if (!handle_->wait_for(detail::Event::kOutcome, report)) report();
}

Response ClientStream::finish_and_wait() const {
  detail::StreamState& state = state_of(*this);
  state.check_may_block();
  state.start_finishing();
  state.block_until(detail::Event::kOutcome);
  return state.take_outcome();
}

}  // namespace rpc
