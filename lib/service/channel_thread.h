// The thread and the endpoint of a channel that was created without an endpoint.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "lib/service/channel_core.h"
#include "librpc/endpoint.h"

namespace rpc::detail {

/// Handing a call to another thread and back takes longer than its network round trip. So while the
/// channel is idle, its thread lends the endpoint to any thread that makes a blocking call, and
/// that thread polls it. The channel's thread takes the endpoint back as soon as there is other
/// work, or the blocking calls stop.
class ChannelThread final : public Lender, public std::enable_shared_from_this<ChannelThread> {
 public:
  ChannelThread(Endpoint endpoint, std::shared_ptr<ChannelCore> core)
      : loop_(core->shared), endpoint_(std::move(endpoint)), core_(std::move(core)) {}

  /// Starts the thread. Must be called on the thread that created the endpoint.
  absl::Status start();
  /// Makes the thread destroy the endpoint and exit. Waits for that, unless it is called on the
  /// channel's thread.
  void stop();

  /// These wrap `submit_call` and `wait_for_call`. A blocking call may borrow the endpoint.
  absl::StatusOr<CallId> submit(const NewCall& call, Callback&& on_done);
  Response call_and_wait(const NewCall& call);

  /// Throws `UsageError` in the child of a `fork`.
  void check_process() const;

  /// Runs `task` on a thread that owns the endpoint, and waits for it to finish.
  void visit(absl::FunctionRef<void()> task);

 private:
  enum class Driver : std::uint8_t { kThread, kCaller, kNobody };

  void wake();
  void try_to_lend() override;
  bool is_lent() const { return std::this_thread::get_id() != thread_id_; }
  void give_back();
  Callback on_own_thread(Callback on_done) override;
  void run_on_own_thread(absl::AnyInvocable<void()> task) override;

  void run();
  bool may_lend() const;
  void stand_by(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<LoopHandle> loop_;
  std::optional<Endpoint> endpoint_;
  const std::shared_ptr<ChannelCore> core_;
  std::thread thread_;
  std::thread::id thread_id_;
  std::atomic<bool> is_loan_wanted_ = false;
  /// Only the channel's thread uses this field.
  Time no_loan_until_;

  /// Guards the fields below. No thread waits for application code while holding it.
  std::mutex mutex_;
  std::condition_variable is_needed_;
  Driver driver_ = Driver::kNobody;
  bool has_work_ = false;
  bool was_borrowed_ = false;
  bool is_stopping_ = false;
};

}  // namespace rpc::detail
