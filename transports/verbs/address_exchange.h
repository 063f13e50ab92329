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

/// A question and its answer are the same size, so the exchange amplifies nothing. Integers are
/// little-endian. All but the identity is the same in every version.
struct ExchangeMessage {
  static constexpr std::uint32_t kMagic = 0x76637072;  // "rpcv"
  static constexpr std::uint16_t kVersion = 1;
  enum class Kind : std::uint16_t { kQuestion = 1, kAnswer = 2 };

  std::uint32_t magic = kMagic;
  std::uint16_t version = kVersion;
  Kind kind = Kind::kQuestion;
  /// Random, so that only one who saw the question can answer it.
  std::uint64_t nonce = 0;
  /// The asker's own note of whom it asked. A host with several addresses may answer from another.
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
  static constexpr Duration kInquiryLifetime = std::chrono::milliseconds(500);

  explicit AddressExchange(net::DatagramSocket bound)
      : socket_(std::move(bound)), resolver_(socket_.family) {
    net::ask_for_destinations(socket_);
  }

  int fd() const { return socket_.fd.get(); }
  net::Resolver& resolver() { return resolver_; }

  /// As `Transport::resolve`: nothing until the peer has answered.
  absl::StatusOr<std::optional<Identity>> ask(std::string_view address, Time now);

  /// Answers questions with `self`, and takes in answers. Returns how many datagrams were neither.
  std::uint64_t serve(const Identity& self, Time now);

  /// Forgets the inquiries that have lapsed.
  void expire(Time now);

 private:
  struct Inquiry {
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
  absl::flat_hash_map<net::SocketAddress, Inquiry, AddressHash> inquiries_;
  Time next_sweep_ = Time::min();
};

}  // namespace rpc::verbs
