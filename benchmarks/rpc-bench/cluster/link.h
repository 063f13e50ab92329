// A reliable, ordered connection for control messages to one other process.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

#include "benchmarks/rpc-bench/cluster/messages.h"

namespace rpc::bench {

using WallClock = std::chrono::steady_clock;

/// Its message is worded to follow "process N ", as in "went away".
class LinkClosed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// Does not throw. If sending fails, a later `receive` does.
  virtual void send(const Message& message) = 0;

  /// Returns the next message without blocking. Throws `LinkClosed` after the last one.
  virtual std::optional<Message> receive() = 0;

  /// Waits for the next message. Returns nothing at the deadline, or once the run is interrupted.
  std::optional<Message> await(WallClock::time_point deadline = WallClock::time_point::max());

  /// A descriptor that becomes readable when data arrives, or -1 if the link must be polled.
  virtual int fd() const = 0;
};

/// Sends one message a line on a stream socket, which it owns. Any thread may send.
class SocketLink : public Link {
 public:
  /// From an unknown peer, only a short `Greeting` is accepted.
  enum class Peer : std::uint8_t { kUnknown, kTrusted };

  explicit SocketLink(int socket, Peer peer = Peer::kTrusted);
  ~SocketLink() override;

  void trust() { peer_ = Peer::kTrusted; }

  void send(const Message& message) override;
  std::optional<Message> receive() override;
  int fd() const override { return socket_; }

 private:
  int socket_;
  Peer peer_;
  std::mutex sending_;
  std::string input_;
};

}  // namespace rpc::bench
