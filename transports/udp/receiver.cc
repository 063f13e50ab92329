#include "transports/udp/receiver.h"

#include <netinet/ip.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <limits>

#include "lib/net/system_error.h"
#include "lib/time/timespec.h"

namespace rpc::udp {
namespace {

using net::control_value;

constexpr std::size_t kMaxGroBytes = 65536;
constexpr std::size_t kMaxGroSegments = 128;
// A burst of about this size is still in the cache when the endpoint copies it out.
constexpr std::size_t kBurstBytes = 256 << 10;

/// What the kernel says about a message.
struct AncillaryData {
  std::size_t segment_bytes = 0;
  int traffic_class = 0;
  Duration arrival{};
};

// A message with no timestamp counts as having arrived at `wall_time`.
AncillaryData read_ancillary_data(msghdr& header, Duration wall_time) {
  AncillaryData found{.arrival = wall_time};
  for (cmsghdr* control = CMSG_FIRSTHDR(&header); control != nullptr;
       control = CMSG_NXTHDR(&header, control)) {
    const auto is = [control](int level, int type) {
      return control->cmsg_level == level && control->cmsg_type == type;
    };
    if (is(SOL_SOCKET, SCM_TIMESTAMPNS)) {
      found.arrival = detail::to_duration(control_value<timespec>(control));
    } else if (is(IPPROTO_IP, IP_TOS)) {
      found.traffic_class = control_value<std::uint8_t>(control);
    } else if (is(IPPROTO_IPV6, IPV6_TCLASS)) {
      found.traffic_class = control_value<int>(control);
    } else if (is(SOL_UDP, UDP_GRO)) {
      found.segment_bytes = control_value<int>(control);
    }
  }
  return found;
}

}  // namespace

Receiver::Receiver(const Socket& socket, std::size_t max_datagram_bytes)
    : fd_(socket.fd.get()),
      has_timestamps_(socket.has_timestamps),
      max_datagram_bytes_(max_datagram_bytes) {
  const std::size_t capacity = socket.has_gro ? kMaxGroBytes : max_datagram_bytes;
  // The gap keeps the starts of the buffers out of one cache set.
  const std::size_t stride = capacity + 128;
  // Left untouched, so that only the pages that traffic reaches become resident.
  storage_ = std::make_unique_for_overwrite<std::byte[]>(stride * kMaxMessages);
  burst_.reserve(kMaxMessages * (socket.has_gro ? kMaxGroSegments : 1));
  for (std::size_t index = 0; index < kMaxMessages; ++index) {
    Message& message = messages_[index];
    message.buffer = {&storage_[index * stride], capacity};
    msghdr& header = headers_[index].msg_hdr;
    header.msg_name = &message.sender;
    header.msg_iov = &message.buffer;
    header.msg_iovlen = 1;
    header.msg_control = message.control.data();
    rearm(index);
  }
}

Transport::Burst Receiver::receive() {
  const Duration wall_time =
      has_timestamps_ ? std::chrono::system_clock::now().time_since_epoch() : Duration();
  const std::size_t count = read_messages();
  const bool drained = count < batch_;
  burst_.clear();
  std::size_t longest = 1;
  for (std::size_t index = 0; index < count; ++index) {
    unpack(index, wall_time);
    rearm(index);
    longest = std::max<std::size_t>(longest, headers_[index].msg_len);
  }
  // After an empty poll, read one message only, which delivers it without looking for a second.
  batch_ = count == 0 ? 1 : std::min(kBurstBytes / longest, max_batch_);
  return {.packets = burst_, .drained = drained};
}

std::optional<net::SocketAddress> Receiver::destination_of(const RxPacket& packet) const {
  msghdr header = headers_[packet.handle].msg_hdr;
  header.msg_controllen = messages_[packet.handle].control_bytes;
  return net::destination_of(header);
}

std::size_t Receiver::read_messages() {
  // An unconnected socket gets no ICMP errors, so a failure means that it is empty.
  if (batch_ > 1) {
    const int count = recvmmsg(fd_, headers_.data(), batch_, 0, nullptr);
    if (count >= 0) return count;
    if (!net::is_denial(errno)) return 0;
    batch_ = max_batch_ = 1;
  }
  const ssize_t length = recvmsg(fd_, &headers_[0].msg_hdr, 0);
  if (length < 0) return 0;
  headers_[0].msg_len = length;
  return 1;
}

void Receiver::unpack(std::size_t index, Duration wall_time) {
  msghdr& header = headers_[index].msg_hdr;
  const AncillaryData ancillary = read_ancillary_data(header, wall_time);
  messages_[index].control_bytes = header.msg_controllen;
  Bytes rest(static_cast<const std::byte*>(header.msg_iov->iov_base), headers_[index].msg_len);
  const std::size_t segment = ancillary.segment_bytes != 0 ? ancillary.segment_bytes : rest.size();
  if (segment > max_datagram_bytes_ || (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
    ++errors_;
    return;
  }
  const auto waited_ns = static_cast<std::uint32_t>(std::clamp<std::int64_t>(
      (wall_time - ancillary.arrival).count(), 0, std::numeric_limits<std::uint32_t>::max()));
  const bool marked = IPTOS_ECN(ancillary.traffic_class) == IPTOS_ECN_CE;
  do {
    const std::size_t size = std::min(segment, rest.size());
    burst_.push_back({rest.first(size), index, waited_ns, marked});
    rest = rest.subspan(size);
  } while (!rest.empty());
}

void Receiver::rearm(std::size_t index) {
  msghdr& header = headers_[index].msg_hdr;
  header.msg_namelen = sizeof(net::KernelAddress);
  header.msg_controllen = kControlBytes;
}

}  // namespace rpc::udp
