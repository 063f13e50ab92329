// The link to one peer: a ring each way, and a socket that wakes the peer and shows its end.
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

  /// `socket` must outlive it.
  Channel(const Segment& segment, Role role, int socket, const Route& route);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { memory_->close(); }

  const std::shared_ptr<PeerMemory>& memory() const { return memory_; }
  const Route& route() const { return route_; }
  State state() const { return state_; }
  /// Whether it will deliver nothing more.
  bool is_finished() const {
    return state_ == State::kCorrupt || (state_ == State::kHungUp && !reader_.has_news());
  }

  bool write(const TxPacket& packet) {
    return state_ == State::kOpen && writer_.write(packet.head, packet.body);
  }

  /// Follows a run of writes.
  void flush(Time now) {
    if (writer_.take_bell_request()) ring_bell();
    if (now >= next_audit_) audit(now);
  }

  bool has_news() const { return reader_.has_news(); }

  /// Releases what the last call returned, and reads up to `packets.size()` datagrams.
  std::size_t read(std::span<RxPacket> packets) {
    release();
    std::size_t count = 0;
    for (; count < packets.size() && reader_.has_news() && state_ != State::kCorrupt; ++count) {
      if (!reader_.read(packets[count].data)) {
        state_ = State::kCorrupt;
        break;
      }
      packets[count].handle = reinterpret_cast<std::uintptr_t>(this);
      holds_packets_ = was_active_ = true;
    }
    return count;
  }

  /// Whether anything was read since this was last asked.
  bool take_activity() { return std::exchange(was_active_, false); }

  /// A parked channel need not be polled: its socket becomes readable with the next datagram.
  /// False if it has work for now.
  bool park();
  void unpark();
  bool is_parked() const { return is_parked_; }

  /// Reads the socket, which was found readable.
  void answer_bell();

 private:
  void release() {
    if (holds_packets_) reader_.release();
    holds_packets_ = false;
  }

  void ring_bell() const;
  void audit(Time now);

  RingReader reader_;
  RingWriter writer_;
  State state_ = State::kOpen;
  bool holds_packets_ = false;
  bool was_active_ = true;
  bool is_parked_ = false;
  int socket_;
  Time next_audit_ = Time::min();
  Route route_;
  /// It keeps the rings mapped.
  std::shared_ptr<PeerMemory> memory_;
};

}  // namespace rpc::shm
