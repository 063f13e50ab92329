#include "transports/verbs/address_exchange.h"

#include <absl/hash/hash.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "lib/net/system_error.h"

namespace rpc::verbs {
namespace {

static_assert(sizeof(ExchangeMessage) == 72 &&
              std::has_unique_object_representations_v<ExchangeMessage>);

// Keeps a flood of questions from starving the endpoint's calls.
constexpr int kMaxMessagesPerTurn = 64;

struct MessageHeader {
  explicit MessageHeader(ExchangeMessage& message) : piece{&message, sizeof(message)} {
    header.msg_name = &peer;
    header.msg_namelen = sizeof(peer);
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  MessageHeader(const MessageHeader&) = delete;
  MessageHeader& operator=(const MessageHeader&) = delete;

  iovec piece;
  net::KernelAddress peer{};
  alignas(cmsghdr) std::array<std::byte, net::kPacketInfoBytes> control{};
  msghdr header{};
};

}  // namespace

absl::StatusOr<std::optional<Identity>> AddressExchange::ask(std::string_view address, Time now) {
  const absl::StatusOr<std::optional<net::SocketAddress>> peer = resolver_.resolve(address, now);
  if (!peer.ok()) return peer.status();
  if (!peer->has_value()) return std::nullopt;

  Query& query = queries_[**peer];
  if (query.expiry <= now) {
    query = {};
    if (getrandom(&query.nonce, sizeof(query.nonce), 0) < 0) {
      return net::system_error(errno, "cannot draw a random number");
    }
  }
  if (query.answer) {
    query.expiry = std::min(query.expiry, now + kAnswerLifetime);
    if (!query.answer->ok()) return query.answer->status();
    return **query.answer;
  }
  query.expiry = now + kQueryLifetime;
  if (now < query.next_repeat) return std::nullopt;
  query.next_repeat = now + kRepeatInterval;
  const int error = send({.nonce = query.nonce, .asked = **peer, .identity = {}}, **peer);
  if (error == 0 || error == EAGAIN || error == ENOBUFS) return std::nullopt;
  query.answer = net::system_error(
      error, detail::concat("cannot ask ", address, " for its queue pair over UDP"));
  return query.answer->status();
}

std::uint64_t AddressExchange::serve(const Identity& self, Time now) {
  std::uint64_t rejected = 0;
  for (int turn = 0; turn < kMaxMessagesPerTurn; ++turn) {
    ExchangeMessage message;
    MessageHeader msg(message);
    // A later version's message may be longer, and is truncated to the fields that this one knows.
    const ssize_t size = recvmsg(fd(), &msg.header, 0);
    if (size < 0) break;
    const bool is_ours = size == sizeof(message) && message.magic == ExchangeMessage::kMagic;
    if (is_ours && message.kind == ExchangeMessage::Kind::kQuestion) {
      // A failed send is ignored, since the peer repeats its question.
      send({.kind = ExchangeMessage::Kind::kAnswer,
            .nonce = message.nonce,
            .asked = message.asked,
            .identity = self},
           net::SocketAddress::from_kernel(msg.peer), net::destination_of(msg.header));
    } else if (!is_ours || !take_answer(message, now)) {
      ++rejected;
    }
  }
  return rejected;
}

bool AddressExchange::take_answer(const ExchangeMessage& message, Time now) {
  const auto found = queries_.find(message.asked);
  if (message.kind != ExchangeMessage::Kind::kAnswer || found == queries_.end() ||
      found->second.nonce != message.nonce) {
    return false;
  }
  Query& query = found->second;
  if (query.answer) return true;
  query.expiry = now + kQueryLifetime;
  query.answer = message.identity;
  if (message.version != ExchangeMessage::kVersion) {
    query.answer = absl::FailedPreconditionError(
        detail::concat("the peer speaks version ", message.version,
                       " of the address exchange, and this endpoint ", ExchangeMessage::kVersion));
  }
  return true;
}

void AddressExchange::expire(Time now) {
  if (now < next_sweep_) return;
  next_sweep_ = now + kQueryLifetime;
  absl::erase_if(queries_, [now](const auto& entry) { return entry.second.expiry <= now; });
}

int AddressExchange::send(ExchangeMessage message, const net::SocketAddress& to,
                          const std::optional<net::SocketAddress>& from) const {
  MessageHeader msg(message);
  msg.header.msg_namelen = to.to_kernel(msg.peer);
  msg.header.msg_controllen = 0;
  if (from) net::append_source(msg.header, *from);
  return sendmsg(fd(), &msg.header, 0) < 0 ? errno : 0;
}

std::size_t AddressExchange::AddressHash::operator()(const net::SocketAddress& address) const {
  return absl::HashOf(address.ip, address.scope_id, address.port);
}

}  // namespace rpc::verbs
