// How messages get from the application into a StreamState, and on to its StreamFlow.
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/stream_state.h"

namespace rpc::detail {
namespace {

// Returns the number of bytes that it added.
std::size_t append_message(ByteBuffer& buffer, Bytes message) {
  const auto size = static_cast<wire::StreamMessageSize>(message.size());
  copy_short(message, store(buffer.extend(sizeof(size) + size), size));
  return sizeof(size) + size;
}

// A writer retries on Cause::kOverloaded, so a stream that has ended must never give that cause.
[[gnu::noinline]] absl::Status write_refusal(const absl::Status& status) {
  if (status.ok()) return absl::FailedPreconditionError("the stream takes no more messages");
  if (cause_of(status) != Cause::kOverloaded) return status;
  return absl::FailedPreconditionError(concat("the stream has ended: ", status.message()));
}

}  // namespace

// `append()` adds a message of `size` bytes to the outbox, and returns how much that grew.
template <typename Append>
std::optional<absl::Status> StreamState::add_to_outbox(std::size_t size, Append append) {
  Lock lock(mutex_);
  if (rarely(is_write_closed_)) return write_refusal(status_);
  if (rarely(written_ >= write_limit_)) return std::nullopt;
  const bool is_first = outbox_.empty();
  written_ += append();
  if (rarely(size > wire::StreamOffset::kInitialWindow)) return report_large_write(lock);
  if (rarely(is_first)) request_sync(lock);
  return absl::OkStatus();
}

std::optional<absl::Status> StreamState::try_write(Bytes message) {
  if (rarely(message.size() > loop_->max_message_bytes)) {
    return too_large("message", message.size(), loop_->max_message_bytes);
  }
  if (rarely(message.size() > kLargeMessageBytes)) return try_write_large(message);
  return add_to_outbox(message.size(), [&] { return append_message(outbox_, message); });
}

// The flow is told at once, since the message counts against the peer's share of memory. If that
// has no room, the call fails, which a writer on the endpoint's thread then already sees.
[[gnu::noinline]] absl::Status StreamState::report_large_write(Lock& lock) {
  request_sync(lock);
  const absl::Status ended = status();
  return cause_of(ended) == Cause::kOverloaded ? write_refusal(ended) : absl::OkStatus();
}

[[gnu::noinline]] std::optional<absl::Status> StreamState::try_write_large(Bytes message) {
  if (!is_writable()) return std::nullopt;
  ByteBuffer copy;
  const std::size_t added = append_message(copy, message);
  return add_to_outbox(message.size(), [&] {
    if (!outbox_.empty()) full_outboxes_.emplace_back().swap(outbox_);
    full_outboxes_.emplace_back().swap(copy);
    return added;
  });
}

bool StreamState::is_writable() {
  const Lock lock(mutex_);
  return has_occurred(Event::kWritable);
}

void StreamState::close_writes() {
  Lock lock(mutex_);
  if (!std::exchange(is_write_closed_, true)) request_sync(lock);
}

StreamOwner::Rest StreamState::take_written(ByteBuffer& empty) {
  const Lock lock(mutex_);
  if (!full_outboxes_.empty()) {
    empty.swap(full_outboxes_.front());
    full_outboxes_.pop_front();
    return Rest::kMoreBytes;
  }
  empty.swap(outbox_);
  // A caller that has cancelled must not look as if it had finished writing.
  return is_write_closed_ && (!is_caller_ || status_.ok()) ? Rest::kEnd : Rest::kNothingYet;
}

void StreamState::on_write_limit(std::uint64_t offset) {
  Lock lock(mutex_);
  write_limit_ = offset;
  run_due_tasks(lock);
}

}  // namespace rpc::detail
