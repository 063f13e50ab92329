// The endpoint and the thread of a channel that has its own.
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

/// Handing a call to another thread and back takes longer than its round trip. So while the channel
/// has nothing else to do, its thread lends the endpoint to whoever makes a blocking call, who then
/// polls it. The thread takes it back as soon as there is other work, or no such caller.
class ChannelThread final : public Lender, public std::enable_shared_from_this<ChannelThread> {
 public:
  ChannelThread(Endpoint endpoint, std::shared_ptr<ChannelCore> core)
      : loop_(core->shared), endpoint_(std::move(endpoint)), core_(std::move(core)) {}

  /// On the thread that made the endpoint.
  absl::Status start();
  /// Destroys the endpoint. It waits for that, unless this is the channel's thread.
  void stop();

  /// As `submit_call` and `wait_for_call`.
  absl::StatusOr<CallId> submit(const NewCall& call, Callback&& on_done);
  Response call_and_wait(const NewCall& call);

  /// Throws `UsageError` in the child of a `fork`.
  void check_process() const;

  /// Runs `task` with the endpoint, and waits for it.
  void visit(absl::FunctionRef<void()> task);

 private:
  enum class Driver : std::uint8_t { kThread, kCaller, kNobody };

  void wake();
  void try_to_lend() override;
  bool is_lent() const override { return std::this_thread::get_id() != thread_id_; }
  void give_back();
  Callback on_own_thread(Callback on_done) override;
  void deliver(Callback& on_done, Response& response);

  void run();
  bool may_lend() const;
  void stand_by(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<LoopHandle> loop_;
  std::optional<Endpoint> endpoint_;
  const std::shared_ptr<ChannelCore> core_;
  std::thread thread_;
  std::thread::id thread_id_;
  std::atomic<bool> is_loan_wanted_ = false;
  /// For the thread.
  Time no_loan_until_;

  /// It guards the rest. Nobody waits for the application's code while holding it.
  std::mutex mutex_;
  std::condition_variable is_needed_;
  Driver driver_ = Driver::kNobody;
  bool has_work_ = false;
  bool was_borrowed_ = false;
  bool is_stopping_ = false;
};

}  // namespace rpc::detail
