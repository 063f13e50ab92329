// An unreliable-datagram queue pair that is ready to send, with its completion queues.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "transports/verbs/address_handles.h"
#include "transports/verbs/completion_queue.h"
#include "transports/verbs/device.h"
#include "transports/verbs/port_choice.h"
#include "transports/verbs/receive_queue.h"
#include "transports/verbs/send_queue.h"

namespace rpc::verbs {

/// What stays the same when a queue pair is replaced.
struct QueuePairConfig {
  BufferRing send_buffers;
  BufferRing receive_buffers;
  /// If unset, the largest size that is worthwhile and that the device accepts is used.
  std::optional<std::uint32_t> inline_bytes;
  std::uint32_t zero_copy_bytes = 0;
  std::uint32_t qkey = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  bool needs_grh = false;
  bool has_ecn = false;
  bool allows_extended_calls = true;
  std::size_t max_peer_hosts = 0;

  /// Both rings, in whole hugepages.
  std::size_t buffer_bytes() const;
  /// The buffers, and an allowance for the driver's own queues.
  std::size_t pinned_bytes() const;
};

/// Owns everything that depends on the port's addresses. After an error it is destroyed and created
/// again, which is the one recovery that works for every error and provider.
class QueuePair {
 public:
  static absl::StatusOr<std::unique_ptr<QueuePair>> create(const std::shared_ptr<Device>& device,
                                                           const PortChoice& choice,
                                                           const QueuePairConfig& config,
                                                           TransportCounters& counters);

  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  /// Destroys the queue pair first, so that the device stops using the bodies and address handles.
  ~QueuePair() { pair_.reset(); }

  const Identity& identity() const { return identity_; }
  /// The attributes of a path that do not depend on the peer.
  const ibv_ah_attr& path() const { return path_; }
  /// Other completion queues may share it.
  ibv_comp_channel* channel() const { return channel_.get(); }
  std::uint32_t inline_bytes() const { return inline_bytes_; }
  bool posts_extended() const { return extended_ != nullptr; }
  bool polls_extended() const { return receive_completions_.is_extended(); }
  SendQueue& sends() { return *sends_; }
  ReceiveQueue& receives() { return *receives_; }
  AddressHandles& handles() { return *handles_; }

  bool is_ok() const { return sends_->status().ok() && receives_->status().ok(); }
  const absl::Status& status() const {
    return sends_->status().ok() ? receives_->status() : sends_->status();
  }

  /// Makes `notification_fd` readable at the next completion. Earlier completions raise no event.
  absl::Status request_notification();
  int notification_fd() const { return channel_->fd; }
  void clear_notifications() { CompletionQueue::clear_notifications(channel_.get()); }

 private:
  QueuePair() = default;

  absl::Status create_queues(const Device& device, const QueuePairConfig& config,
                             bool wants_extended);
  /// Returns false and sets errno on failure.
  bool create_pair(const Device& device, ibv_qp_cap& limits, bool wants_extended);
  absl::Status start(const PortChoice& choice, std::uint32_t qkey);

  Identity identity_;
  ibv_ah_attr path_{};
  std::uint32_t inline_bytes_ = 0;
  Owned<ibv_comp_channel> channel_;
  CompletionQueue send_completions_;
  CompletionQueue receive_completions_;
  Owned<ibv_qp> pair_;
  /// `pair_` as an extended queue pair, or null if `ibv_post_send` is used.
  ibv_qp_ex* extended_ = nullptr;
  std::optional<AddressHandles> handles_;
  std::optional<SendQueue> sends_;
  std::optional<ReceiveQueue> receives_;
};

}  // namespace rpc::verbs
