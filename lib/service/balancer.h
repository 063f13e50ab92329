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
  struct ChoiceArgs {
    /// The hashes of the servers to leave out.
    std::span<const std::uint64_t> tried = {};
    std::optional<std::uint64_t> key = {};
    /// Whether to ignore the latency estimates, so that a server that was slow can be measured
    /// again.
    bool is_probe = false;
  };

  Balancer(Balancing policy, Random& random) : policy_(policy), random_(random) {}

  const std::vector<std::shared_ptr<Backend>>& backends() const { return backends_; }
  void set_backends(std::vector<std::shared_ptr<Backend>> backends);

  /// Rebuilds the list of ready backends. It must be called after each change of a backend's state,
  /// before the next `choose`.
  void find_ready();
  bool has_ready() const { return !ready_.empty(); }
  /// Whether a server that is not among `tried` is in its first handshake, and worth waiting for.
  bool awaits_untried(std::span<const std::uint64_t> tried) const;
  bool weighs_latency() const {
    return policy_ == Balancing::kLeastOutstanding && ready_.size() > 1;
  }

  /// Returns null if no backend is ready, or if the call should wait for one that is still
  /// connecting.
  Backend* choose(const ChoiceArgs& args);
  /// Reverts a `choose` whose result was not used, so that round-robin skips no server.
  void undo_choice() { --turn_; }

  /// Returns how many of the next `calls`, which come in quick succession, may reuse one result of
  /// `choose`.
  std::uint32_t calls_per_choice(std::uint32_t calls) const;

  void on_answer(Backend& backend, Duration latency, std::uint32_t calls_ahead);
  /// Raises the backend's latency estimate. A refusal is quick and leaves no call outstanding, so
  /// without this penalty a refusing server would attract more calls.
  void on_refusal(Backend& backend) const;
  /// Records that a call succeeded at `backend` after it was sent to the servers in `tried`.
  /// Returns whether that changes the choice for the next call.
  bool on_success(const Backend& backend, std::span<const std::uint64_t> tried);

 private:
  Backend* least_outstanding(std::span<Backend* const> choices, bool is_probe);
  Backend* first_available(const ChoiceArgs& args);
  Backend* by_key(const ChoiceArgs& args) const;

  const Balancing policy_;
  Random& random_;
  std::vector<std::shared_ptr<Backend>> backends_;
  std::vector<Backend*> ready_;
  std::size_t turn_ = 0;
  /// The hash of the server that `kFirstAvailable` currently uses.
  std::uint64_t current_ = 0;
  Duration last_latency_{};
};

}  // namespace rpc::detail
