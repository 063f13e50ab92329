// A peer that a test drives datagram by datagram, so that it can break the rules.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "librpc/transport.h"
#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

class RawPeer {
 public:
  static constexpr std::uint32_t kDatagramBytes = 1472;
  static constexpr wire::Limits kLimits{
      .window_bytes = 1 << 20, .window_packets = 1024, .max_datagram_bytes = kDatagramBytes};
  static constexpr wire::CallLimits kCallLimits{
      .max_message_bytes = 64 << 20, .unscheduled_bytes = 1 << 16, .last_slot = 1023};

  /// On a new host, and talking to `target`.
  RawPeer(Testbed& bed, const Node& target);

  sim::Host& host() { return host_; }

  /// Runs the network for a while, and returns what has arrived.
  std::vector<Buffer> receive(Duration wait = 100us);

  /// Sends a datagram, and returns what soon arrives.
  std::vector<Buffer> exchange(Bytes datagram);

  /// The Open that answers the target's challenge to a new Hello.
  wire::Handshake prepare_open();

  /// Opens a session, to which the methods below then refer.
  void connect();

  /// The next packet's header, which acknowledges every packet so far.
  wire::PacketHeader next_header();

  /// Sends frames in the next packet, and returns those that soon arrive.
  std::vector<Frame> send(const std::vector<Frame>& frames);

  /// Keeps the session alive for a while, by acknowledging and nothing else.
  void idle_for(Duration time);

  /// Pads it as an Open must be.
  static Buffer padded(const wire::Handshake& handshake);

  static Frame request(std::uint16_t slot, std::uint64_t generation, MethodId method,
                       Bytes payload);

  /// The shape that librpc would give a message to the target.
  wire::MessageShape shape_of(std::uint32_t message_bytes) const;

  /// One fragment of `pattern(message_bytes)`, in a request to kSink.
  Frame fragment(std::uint16_t slot, std::uint64_t generation, std::uint32_t message_bytes,
                 std::uint32_t index) const;

 private:
  wire::CallLimits target_limits() const;

  sim::Network& network_;
  sim::Host& host_;
  sim::Host& target_;
  std::unique_ptr<Transport> transport_;
  std::uint64_t nonce_ = 0;
  wire::Handshake accept_;
  wire::PacketNumber next_number_ = wire::kFirstNumber;
  wire::PacketNumber received_end_ = wire::kFirstNumber;
};

}  // namespace rpc::test::behaviour
