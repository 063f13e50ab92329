// Sends the bodies of large messages from their msgbufs, without a copy into a frame.
#pragma once

#include <rte_mbuf.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "librpc/transport.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class BodyLender {
 public:
  /// `min_bytes` of 0 lends nothing.
  BodyLender(const Network& network, std::size_t min_bytes);
  BodyLender(const BodyLender&) = delete;
  BodyLender& operator=(const BodyLender&) = delete;
  ~BodyLender();

  BodyAccess access() const { return access_; }

  /// Chains the body of `packet` to `frame`, if the device can read it where it is.
  bool lend(const TxPacket& packet, rte_mbuf& frame) {
    return packet.zero_copy && packet.body.size() >= min_bytes_ && attach(packet, frame);
  }

  /// Lets go of the bodies that the driver has finished with. Returns whether it still has any.
  bool reap() {
    for (; oldest_ != next_ && loan(oldest_).returned.load(std::memory_order_acquire); ++oldest_) {
      loan(oldest_).hold = {};
    }
    return has_loans();
  }
  bool has_loans() const { return oldest_ != next_; }

  /// Lets go of the rest, for a device that no longer sends.
  void abandon();

  std::optional<MemoryKey> register_memory(std::span<std::byte> region);
  void unregister_memory(std::span<std::byte> region) const;

 private:
  /// More than a transmit queue holds at two descriptors a frame. Beyond it, bodies are copied.
  static constexpr std::size_t kMaxLoans = 1024;

  struct Loan {
    rte_mbuf_ext_shared_info shared{};
    /// Set by whichever thread frees the frame, which on a shared queue may be another endpoint's.
    std::atomic<bool> returned = false;
    BodyHold hold;
  };
  using Loans = std::array<Loan, kMaxLoans>;

  Loan& loan(std::size_t number) const { return (*loans_)[number % kMaxLoans]; }
  bool attach(const TxPacket& packet, rte_mbuf& frame);

  const BodyAccess access_;
  const std::size_t min_bytes_;
  rte_device* const device_;
  std::unique_ptr<Loans> loans_;
  std::size_t oldest_ = 0;
  std::size_t next_ = 0;
  bool has_warned_of_mapping_ = false;
  /// Stands for every body that is read during the send, and so needs no loan.
  rte_mbuf_ext_shared_info unheld_{};
};

}  // namespace rpc::dpdk
