// Turns `host:port` into a queue pair's identity, by asking the peer over kernel UDP.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lib/net/datagram_socket.h"
#include "lib/net/packet_info.h"
#include "lib/net/resolver.h"
#include "librpc/types.h"
#include "transports/verbs/address.h"

namespace rpc::verbs {

/// A question and its answer are the same size, so the exchange cannot amplify an attack. Integers
/// are little-endian. Every field but `identity` is the same in all versions.
struct ExchangeMessage {
  static constexpr std::uint32_t kMagic = 0x76637072;  // "rpcv"
  static constexpr std::uint16_t kVersion = 1;
  enum class Kind : std::uint16_t { kQuestion = 1, kAnswer = 2 };

  std::uint32_t magic = kMagic;
  std::uint16_t version = kVersion;
  Kind kind = Kind::kQuestion;
  /// Random, so that an off-path attacker cannot forge the answer.
  std::uint64_t nonce = 0;
  /// Where the question was sent. It is echoed, since a host may answer from another address.
  net::SocketAddress asked;
  /// Zero in a question.
  Identity identity;
};

class AddressExchange {
 public:
  static constexpr Duration kRepeatInterval = std::chrono::milliseconds(50);
  /// A peer that restarts has a new queue pair, so an answer serves only the sessions that are
  /// waiting for it.
  static constexpr Duration kAnswerLifetime = std::chrono::milliseconds(5);
  /// After this, an answer that nobody collected, or a question that nobody repeated, is dropped.
  static constexpr Duration kQueryLifetime = std::chrono::milliseconds(500);

  explicit AddressExchange(net::DatagramSocket bound)
      : socket_(std::move(bound)), resolver_(socket_.family) {
    net::enable_packet_info(socket_);
  }

  int fd() const { return socket_.fd.get(); }
  net::Resolver& resolver() { return resolver_; }

  /// As `Transport::resolve`: nothing until the peer has answered.
  absl::StatusOr<std::optional<Identity>> ask(std::string_view address, Time now);

  /// Answers questions with `self`, and records answers. Returns how many datagrams were neither.
  std::uint64_t serve(const Identity& self, Time now);

  /// Removes the queries that have expired.
  void expire(Time now);

 private:
  struct Query {
    std::uint64_t nonce = 0;
    Time next_repeat = Time::min();
    Time expiry = Time::min();
    std::optional<absl::StatusOr<Identity>> answer;
  };
  struct AddressHash {
    std::size_t operator()(const net::SocketAddress& address) const;
  };

  bool take_answer(const ExchangeMessage& message, Time now);
  /// Returns 0 or errno.
  int send(ExchangeMessage message, const net::SocketAddress& to,
           const std::optional<net::SocketAddress>& from = {}) const;

  net::DatagramSocket socket_;
  net::Resolver resolver_;
  /// At most one for each session that is connecting.
  absl::flat_hash_map<net::SocketAddress, Query, AddressHash> queries_;
  Time next_sweep_ = Time::min();
};

}  // namespace rpc::verbs
