// Packets in flight, where they come from, and how they queue.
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

/// A host's place in the order of `Network::add_host`.
using HostIndex = std::uint32_t;

/// That of `Host::address()`.
inline constexpr std::uint16_t kFirstPort = 31850;

/// One thread of one host.
struct Address {
  HostIndex host = 0;
  std::uint16_t port = kFirstPort;
};

/// The IPv4 and UDP headers.
inline constexpr std::uint32_t kHeaderBytes = 28;
/// With them, Ethernet's header, checksum, preamble and gap.
inline constexpr std::uint32_t kWireOverheadBytes = kHeaderBytes + 38;

struct Packet {
  Packet* next = nullptr;
  /// What it means is up to the part that has the packet: when it came, or when it may go.
  Time time;
  /// How long it queued for its latest link, and how long that took to send it.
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

  /// A packet that begins with a copy of `head`, and has no more bytes yet.
  Packet& take(Address from, Address to, Bytes head) {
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

  void give_back(Packet& packet) { packet.next = std::exchange(free_, &packet); }

 private:
  std::uint32_t max_datagram_bytes_;
  std::deque<Packet> packets_;
  Packet* free_ = nullptr;
};

}  // namespace rpc::sim
