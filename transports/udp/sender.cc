#include "transports/udp/sender.h"

#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>

#include "lib/net/system_error.h"

namespace rpc::udp {
namespace {

bool is_full(int error) { return error == EAGAIN || error == ENOBUFS || error == EINTR; }

iovec to_iovec(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

}  // namespace

std::size_t Sender::send(std::span<const TxPacket> packets, Time now) {
  if (packets.size() == 1) return send_singly(packets, now);
  std::size_t taken = 0;
  while (taken < packets.size()) {
    const std::size_t more = send_batch(packets.subspan(taken), now);
    if (more == 0) break;
    taken += more;
  }
  return taken;
}

// sendto is the cheapest call, since the kernel has no header to copy.
inline int Sender::send_datagram(const TxPacket& packet) {
  const auto path = packet.route.as<Path>();
  if (packet.body.empty() && path.source == 0) {
    net::KernelAddress peer;
    const socklen_t peer_length = path.peer.to_kernel(peer);
    const Bytes data = packet.head;
    return sendto(fd_, data.data(), data.size(), 0, &peer.any, peer_length) < 0 ? errno : 0;
  }
  gather({&packet, 1});
  return sendmsg(fd_, &headers_[0].msg_hdr, 0) < 0 ? errno : 0;
}

std::size_t Sender::run_length(std::span<const TxPacket> packets) const {
  const std::size_t segment = packets[0].size();
  if (!use_gso_ || segment == 0) return 1;
  const std::size_t limit = std::min({packets.size(), kMaxSegments, kMaxMessageBytes / segment});
  std::size_t length = 1;
  for (; length < limit && packets[length].route == packets[0].route; ++length) {
    const std::size_t size = packets[length].size();
    // Only the last segment of a GSO message may be shorter than the rest.
    if (size != segment) return size != 0 && size < segment ? length + 1 : length;
  }
  return length;
}

std::size_t Sender::gather(std::span<const TxPacket> packets) {
  packets = packets.first(std::min(packets.size(), kMaxPackets));
  iovec* next_iovec = iovecs_.data();
  std::size_t count = 0;
  for (; !packets.empty() && count < kMaxMessages; ++count) {
    Message& message = messages_[count];
    message.packets = run_length(packets);
    msghdr& header = headers_[count].msg_hdr;
    header = {};
    header.msg_name = &message.peer;
    const auto path = packets[0].route.as<Path>();
    header.msg_namelen = path.peer.to_kernel(message.peer);
    header.msg_control = message.control.data();
    header.msg_iov = next_iovec;
    for (const TxPacket& packet : packets.first(message.packets)) {
      *next_iovec++ = to_iovec(packet.head);
      if (!packet.body.empty()) *next_iovec++ = to_iovec(packet.body);
    }
    header.msg_iovlen = next_iovec - header.msg_iov;
    if (message.packets > 1) {
      net::append_control(header, SOL_UDP, UDP_SEGMENT,
                          static_cast<std::uint16_t>(packets[0].size()));
    }
    if (path.source != 0) net::append_source(header, sources_[path.source]);
    packets = packets.subspan(message.packets);
  }
  return count;
}

std::size_t Sender::send_batch(std::span<const TxPacket> packets, Time now) {
  // sendmmsg does not report an error after the first message, but it recurs in the next call.
  int sent = -1;
  if (use_sendmmsg_) {
    sent = sendmmsg(fd_, headers_.data(), gather(packets), 0);
    // A firewall gives the same errors as a sandbox, but not for an empty batch.
    if (sent < 0 && net::is_denial(errno) && sendmmsg(fd_, headers_.data(), 0, 0) < 0) {
      use_sendmmsg_ = false;
      return send_batch(packets, now);
    }
  } else {
    gather(packets.first(run_length(packets)));
    if (sendmsg(fd_, &headers_[0].msg_hdr, 0) >= 0) sent = 1;
  }
  if (sent < 0) return handle_send_error(errno, packets.first(messages_[0].packets), now);
  std::size_t taken = 0;
  for (const Message& message : std::span(messages_).first(sent)) taken += message.packets;
  return taken;
}

std::size_t Sender::send_singly(std::span<const TxPacket> packets, Time now) {
  for (std::size_t index = 0; index < packets.size(); ++index) {
    const int error = send_datagram(packets[index]);
    if (is_full(error)) return index;
    if (error != 0) drop(error, packets.subspan(index, 1), now);
  }
  return packets.size();
}

std::size_t Sender::handle_send_error(int error, std::span<const TxPacket> run, Time now) {
  if (is_full(error)) return 0;
  if (run.size() == 1 || (error != EIO && error != EINVAL && error != EMSGSIZE)) {
    drop(error, run, now);
    return run.size();
  }
  // These errors have other causes too, so GSO is at fault only if sending singly succeeds.
  const std::uint64_t drops_before = drops_;
  const std::size_t taken = send_singly(run, now);
  if (taken != 0 && drops_ == drops_before) {
    use_gso_ = false;
    const absl::Status reason = net::system_error(error, "udp carries on without GSO");
    detail::log(detail::LogLevel::kWarning, std::string(reason.message()));
  }
  return taken;
}

void Sender::drop(int error, std::span<const TxPacket> run, Time now) {
  drops_ += run.size();
  if (!log_limiter_.allow(now)) return;
  const absl::Status reason =
      net::system_error(error, "udp cannot send to " + to_string(run[0].route.as<Path>().peer),
                        error == EMSGSIZE ? "set mtu to what the path carries" : "");
  detail::log(detail::LogLevel::kWarning, std::string(reason.message()));
}

}  // namespace rpc::udp
