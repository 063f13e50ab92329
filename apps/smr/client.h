// A client of the replicated store, which follows the leader.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <librpc/channel.h>
#include <librpc/coroutine.h>

#include <chrono>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "apps/smr/methods.h"

namespace apps::smr {

struct ClientOptions {
  /// At least one replica's address.
  std::vector<std::string> cluster;
  /// How long to wait for one replica before also asking the next.
  std::chrono::milliseconds attempt_timeout{250};
  /// How long to keep trying. A put that fails after this may still take effect.
  std::chrono::milliseconds timeout{10'000};
  /// Each client needs a different seed.
  std::uint64_t seed = 0;
};

/// Any number of operations may be outstanding, and the client must outlive them.
class Client {
 public:
  Client(rpc::Endpoint& endpoint, ClientOptions options);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  /// Takes effect once, however often it has to be sent.
  rpc::Task<absl::Status> put(std::string key, std::string value);

  rpc::Task<absl::StatusOr<Outcome>> get(std::string key);

 private:
  /// A writer has at most one put outstanding, so that its sequence numbers apply in order.
  struct Writer {
    std::uint64_t id = 0;
    std::uint64_t sequence = 0;
  };

  rpc::Task<absl::StatusOr<Outcome>> execute(Command command);
  void find_replicas(const rpc::TargetUpdate& update);

  rpc::Endpoint& endpoint_;
  const ClientOptions options_;
  rpc::Channel replicas_;
  std::mt19937_64 random_;
  std::vector<Writer> idle_writers_;
};

}  // namespace apps::smr
