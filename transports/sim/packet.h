// Simulated packets, with their queue and their pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "lib/base/bytes.h"
#include "librpc/transport.h"

namespace rpc::sim {

/// A host's index, in the order of the calls to `Network::add_host`.
using HostIndex = std::uint32_t;

/// The port in `Host::address()`.
inline constexpr std::uint16_t kFirstPort = 31850;

/// One thread of one host.
struct Address {
  HostIndex host = 0;
  std::uint16_t port = kFirstPort;
};

inline constexpr std::uint32_t kEthernetHeaderBytes = 14;
/// The IPv4 and UDP headers.
inline constexpr std::uint32_t kHeaderBytes = 28;
/// Those headers plus Ethernet's header, checksum, preamble and gap.
inline constexpr std::uint32_t kWireOverheadBytes = kHeaderBytes + 38;

struct Packet {
  Packet* next = nullptr;
  /// When the packet arrived or when it may leave, depending on the component that holds it.
  Time time;
  /// The queueing delay and the serialization delay on the packet's latest link.
  Duration waiting_time{};
  Duration sending_time{};
  Address from;
  Address to;
  std::uint32_t size = 0;
  bool ecn_capable = false;
  bool marked = false;
  std::unique_ptr<std::byte[]> storage;
  /// The end of a zero-copy packet, which the NIC has yet to read into `storage`.
  Bytes unread_body;
  BodyHold hold;

  Bytes data() const { return {storage.get(), size}; }
  std::uint32_t wire_bytes() const { return size + kWireOverheadBytes; }
};

/// Anything that a packet can be passed to. It then owns the packet.
class PacketSink {
 public:
  virtual ~PacketSink() = default;

  virtual void accept(Packet& packet) = 0;
};

/// First in, first out.
class PacketQueue {
 public:
  bool empty() const { return first_ == nullptr; }
  std::size_t size() const { return size_; }
  Packet* first() const { return first_; }

  void push(Packet& packet) {
    packet.next = nullptr;
    (empty() ? first_ : last_->next) = &packet;
    last_ = &packet;
    ++size_;
  }

  Packet& pop() {
    --size_;
    return *std::exchange(first_, first_->next);
  }

 private:
  Packet* first_ = nullptr;
  Packet* last_ = nullptr;
  std::size_t size_ = 0;
};

/// Grows to the most packets that were ever in flight at once, and then allocates no more.
class PacketPool {
 public:
  explicit PacketPool(std::uint32_t max_datagram_bytes) : max_datagram_bytes_(max_datagram_bytes) {}

  /// Returns a packet that holds a copy of `head`.
  Packet& acquire(Address from, Address to, Bytes head) {
    if (free_ == nullptr) {
      free_ = &packets_.emplace_back();
      free_->storage = std::make_unique_for_overwrite<std::byte[]>(max_datagram_bytes_);
    }
    Packet& packet = *std::exchange(free_, free_->next);
    packet.from = from;
    packet.to = to;
    packet.size = static_cast<std::uint32_t>(head.size());
    packet.ecn_capable = false;
    packet.marked = false;
    detail::copy_bytes(head, packet.storage.get());
    return packet;
  }

  void release(Packet& packet) { packet.next = std::exchange(free_, &packet); }

 private:
  std::uint32_t max_datagram_bytes_;
  std::deque<Packet> packets_;
  Packet* free_ = nullptr;
};

}  // namespace rpc::sim
