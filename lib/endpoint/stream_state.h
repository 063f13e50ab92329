// The state behind a Stream: the buffers that pass messages between the application's threads and
// the endpoint's thread.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/base/byte_buffer.h"
#include "lib/base/fork_safe_mutex.h"
#include "lib/call/stream_flow.h"
#include "lib/endpoint/call_target.h"
#include "lib/endpoint/message_reader.h"

namespace rpc::detail {

/// Each direction has a buffer that the producer appends to, and that the consumer takes all at
/// once. The consumer therefore takes the lock once for many messages.
class StreamState final : public StreamOwner, public std::enable_shared_from_this<StreamState> {
 public:
  using Task = absl::AnyInvocable<void()>;
  enum class Event : std::uint8_t { kReadable, kWritable, kOutcome };

  /// If `lender` is not null, no task may run on a thread that has borrowed the endpoint.
  StreamState(std::shared_ptr<LoopHandle> loop, bool is_caller, Lender* lender = nullptr);

  // Any thread may call this group of methods, which implement those of Stream and ClientStream.

  /// Returns nothing if flow control blocks the stream for now.
  std::optional<absl::Status> try_write(Bytes message);
  bool is_writable();
  void close_writes();

  std::optional<Bytes> try_read() {
    return has_message() ? reader_.take() : std::optional<Bytes>();
  }
  bool is_at_end();
  absl::Status status();
  void cancel(const absl::Status& reason);

  /// Queues `task` to run when `event` occurs. Returns false, and leaves `task` untouched, if it
  /// has already occurred.
  bool wait_for(Event event, Task& task);
  void run_when(Event event, Task task);
  void block_until(Event event);
  /// Throws `UsageError` inside `poll()`, even if the operation would not have had to wait.
  void check_may_block() const;
  /// Polls once if this thread owns the endpoint, unless it did so within `interval`. Nobody else
  /// would, while the blocking operations have no need to wait.
  void poll_if_owner(Duration interval);

  void set_call(const std::shared_ptr<CallTarget>& target, CallId id, Time deadline);
  void start_finishing();
  /// Returns the call's outcome. Call it after waiting for `Event::kOutcome`.
  Response take_outcome();
  void on_last_handle_dropped();
  /// Marks a callee's stream as answered, after which it cannot be cancelled.
  void note_answer();

  // Only the endpoint's thread may call the methods below.

  StreamFlow& flow() { return flow_; }

  /// Ends a caller's stream with the outcome of its call.
  void on_call_ended(Response outcome);

  /// Ends a callee's stream because its request was answered. Returns whether the answer may be
  /// sent now. If not, pass it to `after_delivery`, which holds it until the stream's messages have
  /// arrived.
  bool end_with_answer();
  void after_delivery(Task answer) { held_answer_ = std::move(answer); }
  /// Returns why this side cancelled the stream, or OK if it did not.
  absl::Status cancel_reason();

 private:
  using Lock = std::unique_lock<SpinLock>;

  /// A larger message is copied without the lock, which the endpoint's thread would wait for.
  static constexpr std::size_t kLargeMessageBytes = 1 << 20;

  Rest take_written(ByteBuffer& empty) override;
  void on_write_limit(std::uint64_t offset) override;
  void on_delivered() override;
  void on_bytes(Bytes bytes) override;
  void on_peer_closed() override;
  void on_abandoned(const absl::Status& reason) override;

  bool has_message() {
    return !is_discarding_.load(std::memory_order_relaxed) && (reader_.has_message() || refill());
  }
  template <typename Append>
  std::optional<absl::Status> add_to_outbox(std::size_t size, Append append);
  std::optional<absl::Status> try_write_large(Bytes message);
  bool refill();
  /// Cancels the stream. Unlike `cancel`, it keeps the `Cause` that `reason` has.
  void abort(const absl::Status& reason);

  // These methods require the lock. Those that take it as a parameter release it.
  bool has_occurred(Event event) const;
  void end(const absl::Status& status);
  void discard_input();
  void request_sync(Lock& lock);
  absl::Status report_large_write(Lock& lock);
  void run_due_tasks(Lock& lock);

  void sync();
  void run_task(Task task);

  const std::shared_ptr<LoopHandle> loop_;
  Lender* const lender_;
  const bool is_caller_;
  /// Only a caller's stream has a deadline. It is set before the application gets the stream, so it
  /// needs no lock.
  Time deadline_ = kNever;

  /// Only the endpoint's thread uses this group of fields.
  StreamFlow flow_;
  bool is_delivered_ = false;
  Task held_answer_;
  std::uint64_t synced_written_ = 0;
  Time polled_at_;

  /// Only the reading thread uses `reader_`.
  MessageReader reader_;
  std::atomic<bool> is_discarding_ = false;

  /// Guards all the fields below. Taking it is most of the cost of writing a small message.
  ForkSafe<SpinLock> mutex_;
  /// Large messages and what was written between them, oldest first. `outbox_` follows them.
  std::list<ByteBuffer> full_outboxes_;
  ByteBuffer outbox_;
  std::uint64_t written_ = 0;
  std::uint64_t write_limit_ = wire::StreamOffset::kInitialWindow;
  bool is_write_closed_ = false;

  ByteBuffer inbox_;
  /// How many bytes have been taken from the inbox, and how many of those have been reported to the
  /// StreamFlow.
  std::uint64_t taken_ = 0;
  std::optional<std::uint64_t> reported_;
  std::size_t message_bytes_ = 0;
  bool is_input_over_ = false;

  bool is_sync_due_ = false;
  bool is_answered_ = false;
  absl::Status status_;
  absl::Status cancel_reason_;
  std::array<std::vector<Task>, 3> waiting_;

  /// Only a caller's stream uses this group of fields.
  std::shared_ptr<CallTarget> target_;
  CallId call_;
  bool is_finishing_ = false;
  std::optional<Response> outcome_;
};

}  // namespace rpc::detail
