// Chooses the backend for each of a channel's calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lib/service/backend.h"
#include "librpc/channel.h"

namespace rpc::detail {

class Balancer {
 public:
  struct Wish {
    /// The hashes of the servers to leave out.
    std::span<const std::uint64_t> tried = {};
    std::optional<std::uint64_t> key = {};
    /// Whether to ignore latencies, which gives a server that was slow a chance to show otherwise.
    bool is_probe = false;
  };

  Balancer(Balancing policy, Random& random) : policy_(policy), random_(random) {}

  const std::vector<std::shared_ptr<Backend>>& backends() const { return backends_; }
  void set_backends(std::vector<std::shared_ptr<Backend>> backends);

  /// Must follow each change of a backend's state, before the next choice.
  void find_ready();
  bool has_ready() const { return !ready_.empty(); }
  bool weighs_latency() const {
    return policy_ == Balancing::kLeastOutstanding && ready_.size() > 1;
  }

  /// Null if none is ready, or the call should wait for one that is still connecting.
  Backend* choose(const Wish& wish, Time now);
  /// For a choice that was not used, so that round-robin skips no server.
  void take_back_turn() { --turn_; }

  /// How many of the next `calls`, which come in quick succession, may follow one choice.
  std::uint32_t calls_per_choice(std::uint32_t calls) const;

  void on_answer(Backend& backend, Duration latency, std::uint32_t calls_ahead);
  /// A refusal is quick and leaves no call outstanding, and so would otherwise attract more.
  void on_refusal(Backend& backend) const;
  /// For a call that has succeeded at `backend` after it was sent to those servers. Returns whether
  /// that changes the choice for the next call.
  bool on_success(const Backend& backend, std::span<const std::uint64_t> tried);

 private:
  Backend* least_outstanding(std::span<Backend* const> choices, bool is_probe);
  Backend* first_available(const Wish& wish, Time now);
  Backend* by_key(const Wish& wish, Time now) const;

  const Balancing policy_;
  Random& random_;
  std::vector<std::shared_ptr<Backend>> backends_;
  std::vector<Backend*> ready_;
  std::size_t turn_ = 0;
  /// The hash of the server that `kFirstAvailable` stays with.
  std::uint64_t current_ = 0;
  Duration last_latency_{};
};

}  // namespace rpc::detail
