// An ordered, reliable way for messages to one other process.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

#include "benchmarks/rpc-bench/cluster/messages.h"

namespace rpc::bench {

/// Its text completes "process N ...".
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

  /// A failure shows in `receive`.
  virtual void send(const Message& message) = 0;

  /// The next message, if one has come. Throws `LinkClosed` after the last.
  virtual std::optional<Message> receive() = 0;

  /// Readable when more has come; -1 if the link has to be polled.
  virtual int fd() const = 0;
};

/// Lines on a stream socket, which it owns. Any thread may send.
class SocketLink : public Link {
 public:
  /// An unknown peer can send only a `Greeting`, and only a short one.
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
