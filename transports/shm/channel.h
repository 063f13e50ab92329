// The connection to one peer: a ring each way, and a socket for wakeups and to detect a hang-up.
#pragma once

#include <cstdint>
#include <memory>

#include "lib/base/file_descriptor.h"
#include "librpc/transport.h"
#include "transports/shm/peer_memory.h"
#include "transports/shm/ring.h"
#include "transports/shm/shared_file.h"

namespace rpc::shm {

class Channel {
 public:
  enum class Role : std::uint8_t { kDialer, kListener };
  enum class State : std::uint8_t {
    kOpen,
    kHungUp,   ///< The peer has gone, but what it wrote can still be read.
    kCorrupt,  ///< The rings are not touched again.
  };

  /// `socket` must outlive the channel.
  Channel(const Segment& segment, Role role, int socket, const Route& route);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { memory_->close(); }

  const std::shared_ptr<PeerMemory>& memory() const { return memory_; }
  const Route& route() const { return route_; }
  State state() const { return state_; }
  /// Whether the channel will deliver no more datagrams.
  bool is_finished() const {
    return state_ == State::kCorrupt || (state_ == State::kHungUp && !reader_.is_readable());
  }

  bool write(const TxPacket& packet) {
    return state_ == State::kOpen && writer_.write(packet.head, packet.body);
  }

  /// Call after a batch of writes, to wake the peer if it asked for that.
  void flush(Time now) {
    if (writer_.take_wakeup_request()) ring_doorbell();
    if (now >= next_ring_check_) check_ring(now);
  }

  bool is_readable() const { return reader_.is_readable(); }

  /// Releases what the last call returned, and reads up to `packets.size()` datagrams.
  std::size_t read(std::span<RxPacket> packets) {
    release();
    std::size_t count = 0;
    for (; count < packets.size() && reader_.is_readable() && state_ != State::kCorrupt; ++count) {
      if (!reader_.read(packets[count].data)) {
        state_ = State::kCorrupt;
        break;
      }
      packets[count].handle = reinterpret_cast<std::uintptr_t>(this);
      holds_packets_ = was_active_ = true;
    }
    return count;
  }

  /// Whether anything was read since the last call.
  bool take_activity() { return std::exchange(was_active_, false); }

  /// A parked channel need not be polled: its socket becomes readable with the next datagram.
  /// Returns false if the channel has pending work, and so cannot be parked.
  bool park();
  void unpark();
  bool is_parked() const { return is_parked_; }

  /// Reads doorbells and shared regions from the socket, and detects a hang-up.
  void on_socket_readable();

 private:
  void release() {
    if (holds_packets_) reader_.release();
    holds_packets_ = false;
  }

  void ring_doorbell() const;
  void check_ring(Time now);

  RingReader reader_;
  RingWriter writer_;
  State state_ = State::kOpen;
  bool holds_packets_ = false;
  bool was_active_ = true;
  bool is_parked_ = false;
  int socket_;
  Time next_ring_check_ = Time::min();
  Route route_;
  /// Also keeps the rings mapped.
  std::shared_ptr<PeerMemory> memory_;
};

}  // namespace rpc::shm
