// What stands behind a Stream: the messages that pass between the application's threads and the
// endpoint's.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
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

/// Each direction has a buffer that its producer appends to, and that its consumer takes whole. So
/// the consumer takes the lock once for many messages.
class StreamState final : public StreamOwner, public std::enable_shared_from_this<StreamState> {
 public:
  using Task = absl::AnyInvocable<void()>;
  enum class Event : std::uint8_t { kReadable, kWritable, kOutcome };

  /// Unless `lender` is null, no task may run on a thread that has borrowed the endpoint.
  StreamState(std::shared_ptr<LoopHandle> loop, bool is_caller, const Lender* lender = nullptr);

  // These are for any thread, as in Stream and ClientStream.

  /// Nothing if the stream is not writable for now.
  std::optional<absl::Status> try_write(Bytes message);
  bool is_writable();
  void close_writes();

  std::optional<Bytes> try_read() {
    return has_message() ? reader_.take() : std::optional<Bytes>();
  }
  bool is_at_end();
  absl::Status status();
  void cancel(const absl::Status& reason);

  /// Returns false, and leaves `task`, if the event has come.
  bool wait_for(Event event, Task& task);
  void run_when(Event event, Task task);
  void block_until(Event event);
  /// Throws `UsageError` inside `poll()`, also where there happens to be no need to wait.
  void check_may_block() const;

  void set_call(const std::shared_ptr<CallTarget>& target, CallId id, Time deadline);
  void start_finishing();
  /// After `Event::kOutcome`.
  Response take_outcome();
  void on_last_handle_dropped();
  /// For a callee's, as soon as its request is answered. It can then no longer be cancelled.
  void note_answer();

  // The rest is for the endpoint's thread.

  StreamFlow& flow() { return flow_; }

  /// For a caller's stream.
  void on_call_ended(Response outcome);

  /// For a callee's, when its request is answered. Returns whether the answer may leave now. If
  /// not, it must be given to `after_delivery`.
  bool end_with_answer();
  void after_delivery(Task answer) { held_answer_ = std::move(answer); }
  /// OK unless it was cancelled here.
  absl::Status cancel_reason();

 private:
  using Lock = std::unique_lock<std::mutex>;

  bool take_written(ByteBuffer& empty) override;
  void on_write_limit(std::uint64_t offset) override;
  void on_delivered() override;
  void on_bytes(Bytes bytes) override;
  void on_peer_closed() override;
  void on_abandoned(const absl::Status& reason) override;

  bool has_message() {
    return !is_discarding_.load(std::memory_order_relaxed) && (reader_.has_message() || refill());
  }
  bool refill();
  /// As `cancel`, but it keeps the cause of `reason`.
  void abort(const absl::Status& reason);

  // Each of these needs the lock. Those that are given it release it.
  bool has_come(Event event) const;
  void end(const absl::Status& status);
  void discard_input();
  void request_sync(Lock& lock);
  void run_due_tasks(Lock& lock);

  void sync();
  void run_task(Task task);

  const std::shared_ptr<LoopHandle> loop_;
  const Lender* const lender_;
  const bool is_caller_;
  /// A caller's is set before the application has the stream.
  Time deadline_ = kNever;

  /// These three are the endpoint's thread's.
  StreamFlow flow_;
  bool is_delivered_ = false;
  Task held_answer_;

  /// The reading thread's.
  MessageReader reader_;
  std::atomic<bool> is_discarding_ = false;

  /// It guards the rest.
  ForkSafeMutex mutex_;
  ByteBuffer outbox_;
  std::uint64_t written_ = 0;
  std::uint64_t write_limit_ = wire::StreamOffset::kInitialWindow;
  bool is_write_closed_ = false;

  ByteBuffer inbox_;
  /// What has left the inbox, and how much of that the flow has been told of.
  std::uint64_t taken_ = 0;
  std::optional<std::uint64_t> reported_;
  std::size_t message_bytes_ = 0;
  bool is_input_over_ = false;

  bool is_sync_due_ = false;
  bool is_answered_ = false;
  absl::Status status_;
  absl::Status cancel_reason_;
  std::array<std::vector<Task>, 3> waiting_;

  /// These four are a caller's.
  std::shared_ptr<CallTarget> target_;
  CallId call_;
  bool is_finishing_ = false;
  std::optional<Response> outcome_;
};

}  // namespace rpc::detail
