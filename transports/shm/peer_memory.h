// What an endpoint and one peer can see of each other's memory, beside their rings.
#pragma once

#include <atomic>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "transports/shm/lease.h"
#include "transports/shm/peer_process.h"
#include "transports/shm/shared_file.h"

namespace rpc::shm {

struct Receipt;

/// Transfers share ownership of this, since they may outlive the channel. Each side numbers the
/// regions that it sends from 1. On the socket, a zero byte is a doorbell, a region's number with a
/// descriptor shares the region, and the number alone withdraws it.
class PeerMemory {
 public:
  /// `socket` must last until `close`.
  PeerMemory(Segment segment, LeaseMemory& own, LeaseMemory& peers, int socket);
  void close();
  bool is_open() const { return socket_ >= 0; }

  /// Returns false if the peer has hung up.
  bool read_socket();

  const PeerProcess& process() const { return process_; }
  /// Whether `process` has this id, and can be watched for its exit. Call it before any copy.
  bool watch_process(pid_t id) { return id == process_.id() && process_.watch(socket_); }

  void mark_hung_up() { has_hung_up_ = true; }
  /// Whether the peer's endpoint has certainly stopped for good. This side may also close a channel
  /// whose peer is still running. `watch_process` must have succeeded. Any thread.
  bool has_gone() const { return has_hung_up_ || process_.has_exited(); }

  // These are for the sender.

  /// Whether the peer may be able to read any memory of this process.
  bool can_read_this_process() const { return process_.is_same_user() && own_.is_unreadable == 0; }
  /// Returns the region's number, or 0 if it could not be sent.
  std::uint8_t send_region(const net::FileDescriptor& file);
  void withdraw_region(std::uint8_t number);
  std::uint32_t regions_sent() const { return regions_sent_; }

  struct LeaseId {
    std::uint32_t index = 0;
    std::uint32_t generation = 0;
  };
  /// Returns nothing if all leases are in use.
  std::optional<LeaseId> acquire_lease();
  void release_lease(LeaseId id) { leases_taken_.reset(id.index); }
  Lease own_lease(LeaseId id) const { return {own_.words[id.index], id.generation}; }
  InvitationMemory& peers_invitation() const { return own_.invitation; }
  bool can_write_to_peer() const { return is_open() && !is_unwritable_; }
  void mark_peer_unwritable() { is_unwritable_ = true; }

  // These are for the receiver.

  void mark_process_unreadable() const { peers_.is_unreadable = 1; }
  /// Null if there is no such region. `sent` is how many the peer says that it has sent.
  const Mapping* find_region(std::uint32_t number, std::uint32_t sent);
  Lease peers_lease(LeaseId id) const { return {peers_.words[id.index % kLeases], id.generation}; }
  const Segment& segment() const { return segment_; }
  InvitationMemory& own_invitation() const { return peers_.invitation; }
  /// Null until the first invitation.
  std::shared_ptr<Receipt>& receipt() { return receipt_; }

 private:
  static constexpr std::size_t kRegionNumbers = 256;

  Segment segment_;
  LeaseMemory& own_;
  LeaseMemory& peers_;
  int socket_;
  PeerProcess process_;
  std::atomic<bool> has_hung_up_ = false;

  std::bitset<kLeases> leases_taken_;
  std::uint32_t generation_ = 0;
  std::bitset<kRegionNumbers> numbers_taken_;
  std::uint32_t regions_sent_ = 0;
  bool is_unwritable_ = false;

  /// The regions that the peer has shared, indexed by their numbers.
  std::vector<Mapping> regions_;
  std::uint32_t regions_received_ = 0;
  bool is_socket_drained_ = false;
  std::shared_ptr<Receipt> receipt_;
};

}  // namespace rpc::shm
