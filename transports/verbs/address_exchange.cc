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

// So that a flood of questions cannot keep the endpoint from its calls.
constexpr int kMaxMessagesPerTurn = 64;

struct Envelope {
  explicit Envelope(ExchangeMessage& message) : piece{&message, sizeof(message)} {
    header.msg_name = &peer;
    header.msg_namelen = sizeof(peer);
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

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

  Inquiry& inquiry = inquiries_[**peer];
  if (inquiry.expiry <= now) {
    inquiry = {};
    if (getrandom(&inquiry.nonce, sizeof(inquiry.nonce), 0) < 0) {
      return net::system_error(errno, "cannot draw a random number");
    }
  }
  if (inquiry.answer) {
    inquiry.expiry = std::min(inquiry.expiry, now + kAnswerLifetime);
    if (!inquiry.answer->ok()) return inquiry.answer->status();
    return **inquiry.answer;
  }
  inquiry.expiry = now + kInquiryLifetime;
  if (now < inquiry.next_repeat) return std::nullopt;
  inquiry.next_repeat = now + kRepeatInterval;
  const int error = send({.nonce = inquiry.nonce, .asked = **peer, .identity = {}}, **peer);
  if (error == 0 || error == EAGAIN || error == ENOBUFS) return std::nullopt;
  inquiry.answer = net::system_error(
      error, detail::concat("cannot ask ", address, " for its queue pair over UDP"));
  return inquiry.answer->status();
}

std::uint64_t AddressExchange::serve(const Identity& self, Time now) {
  std::uint64_t rejected = 0;
  for (int turn = 0; turn < kMaxMessagesPerTurn; ++turn) {
    ExchangeMessage message;
    Envelope envelope(message);
    // A later version may be longer, and is cut to what this one knows.
    const ssize_t size = recvmsg(fd(), &envelope.header, 0);
    if (size < 0) break;
    const bool is_ours = size == sizeof(message) && message.magic == ExchangeMessage::kMagic;
    if (is_ours && message.kind == ExchangeMessage::Kind::kQuestion) {
      // An answer that is lost here is asked for again.
      send({.kind = ExchangeMessage::Kind::kAnswer,
            .nonce = message.nonce,
            .asked = message.asked,
            .identity = self},
           net::SocketAddress::from_kernel(envelope.peer), net::destination_of(envelope.header));
    } else if (!is_ours || !take_answer(message, now)) {
      ++rejected;
    }
  }
  return rejected;
}

bool AddressExchange::take_answer(const ExchangeMessage& message, Time now) {
  const auto found = inquiries_.find(message.asked);
  if (message.kind != ExchangeMessage::Kind::kAnswer || found == inquiries_.end() ||
      found->second.nonce != message.nonce) {
    return false;
  }
  Inquiry& inquiry = found->second;
  if (inquiry.answer) return true;
  inquiry.expiry = now + kInquiryLifetime;
  inquiry.answer = message.identity;
  if (message.version != ExchangeMessage::kVersion) {
    inquiry.answer = absl::FailedPreconditionError(
        detail::concat("the peer speaks version ", message.version,
                       " of the address exchange, and this endpoint ", ExchangeMessage::kVersion));
  }
  return true;
}

void AddressExchange::expire(Time now) {
  if (now < next_sweep_) return;
  next_sweep_ = now + kInquiryLifetime;
  absl::erase_if(inquiries_, [now](const auto& entry) { return entry.second.expiry <= now; });
}

int AddressExchange::send(ExchangeMessage message, const net::SocketAddress& to,
                          const std::optional<net::SocketAddress>& from) const {
  Envelope envelope(message);
  envelope.header.msg_namelen = to.to_kernel(envelope.peer);
  envelope.header.msg_controllen = 0;
  if (from) net::append_source(envelope.header, *from);
  return sendmsg(fd(), &envelope.header, 0) < 0 ? errno : 0;
}

std::size_t AddressExchange::AddressHash::operator()(const net::SocketAddress& address) const {
  return absl::HashOf(address.ip, address.scope_id, address.port);
}

}  // namespace rpc::verbs
