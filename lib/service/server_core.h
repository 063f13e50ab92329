// The life cycle of a server, which is the same on this machine and in the simulator.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lib/service/server_shard.h"
#include "librpc/detail/server_platform.h"
#include "librpc/server.h"

namespace rpc::detail {

/// The implementation of `Server`, which forwards its methods to this class.
class ServerCore {
 public:
  using SetUp = absl::AnyInvocable<void(ServerThread&)>;

  static absl::StatusOr<Server> create(const ServerOptions& options,
                                       std::unique_ptr<ServerPlatform> platform);
  /// Shuts the server down, and only then resets `core`, since handlers may still use it.
  static void destroy(std::unique_ptr<ServerCore>& core);

  explicit ServerCore(std::unique_ptr<ServerPlatform> platform) : platform_(std::move(platform)) {}

  void add_set_up(SetUp set_up);
  absl::Status start();
  void stop() { platform_->stop(); }
  void wait();
  absl::Status shutdown(Duration grace);
  EndpointStats stats();

  const std::string& address() const { return address_; }
  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  enum class State : std::uint8_t { kCreated, kStarted, kEnding, kEnded };

  absl::Status open(const ServerOptions& options);
  absl::Status set_up(Shard& shard);
  /// Runs `step` on the thread of each shard, and waits for all of them.
  void run_on_each(absl::FunctionRef<void(Shard&)> step);
  /// Runs `step` on the thread of each shard, waits for all of them, and returns the first error.
  absl::Status try_on_each(absl::FunctionRef<absl::Status(Shard&)> step);
  void drain(Duration notice, Time deadline);
  absl::Status end(Time deadline);

  const std::unique_ptr<ServerPlatform> platform_;
  std::deque<Shard> shards_;
  std::vector<SetUp> set_ups_;
  std::string address_;
  std::vector<std::string> addresses_;
  std::atomic<State> state_ = State::kCreated;
  /// The process in which the threads were started, or 0 before `start`.
  pid_t process_ = 0;
};

}  // namespace rpc::detail
