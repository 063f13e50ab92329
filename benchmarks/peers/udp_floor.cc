// The least that an echo over unconnected UDP sockets on loopback can cost.
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "benchmarks/peers/echo.h"
#include "benchmarks/peers/system.h"

namespace rpc::peers {
namespace {

constexpr std::size_t kMaxGsoBytes = 65507;
constexpr std::size_t kMaxGsoSegments = 64;
// Beyond this, the data that waits in the kernel no longer fits the cache.
constexpr std::size_t kMaxWindowBytes = 1 << 20;

class Socket {
 public:
  Socket() {
    set(SOL_SOCKET, SO_RCVBUF, 8 << 20);
    set(SOL_SOCKET, SO_SNDBUF, 8 << 20);
    // This saves the kernel from generating an IP identifier for each packet.
    set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    checked(bind(fd_, peer(), sizeof(peer_)), "bind");
  }

  void set(int level, int option, int value) const {
    checked(setsockopt(fd_, level, option, &value, sizeof(value)), "setsockopt");
  }

  std::size_t receive_buffer_bytes() const {
    int bytes = 0;
    socklen_t length = sizeof(bytes);
    checked(getsockopt(fd_, SOL_SOCKET, SO_RCVBUF, &bytes, &length), "getsockopt");
    return bytes;
  }

  std::string port() const {
    sockaddr_in local{};
    socklen_t length = sizeof(local);
    checked(getsockname(fd_, reinterpret_cast<sockaddr*>(&local), &length), "getsockname");
    return std::to_string(ntohs(local.sin_port));
  }

  void aim_at(const std::string& port) { peer_.sin_port = htons(std::stoi(port)); }

  void send(Bytes data) {
    checked(sendto(fd_, data.data(), data.size(), 0, peer(), sizeof(peer_)), "sendto");
  }

  /// Returns 0 if no datagram has arrived. Later sends go to the sender of this one.
  std::size_t try_receive(std::span<std::byte> buffer) {
    socklen_t length = sizeof(peer_);
    return std::max<ssize_t>(
        recvfrom(fd_, buffer.data(), buffer.size(), MSG_DONTWAIT, peer(), &length), 0);
  }

  std::size_t receive(std::span<std::byte> buffer) {
    for (;;) {
      if (const std::size_t length = try_receive(buffer)) return length;
    }
  }

  int fd() const { return fd_; }
  sockaddr* peer() { return reinterpret_cast<sockaddr*>(&peer_); }

 private:
  int fd_ = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  sockaddr_in peer_{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
};

/// The frames of a rate test, moved with one system call for all that are ready.
class Frames {
 public:
  Frames(Socket& socket, const Job& job)
      : fd_(socket.fd()),
        storage_(job.in_flight * job.message_bytes),
        pieces_(job.in_flight / job.messages_per_frame),
        headers_(pieces_.size()) {
    const std::size_t frame_bytes = job.messages_per_frame * job.message_bytes;
    for (std::size_t index = 0; index < headers_.size(); ++index) {
      pieces_[index] = {&storage_[index * frame_bytes], frame_bytes};
      msghdr& header = headers_[index].msg_hdr;
      header.msg_name = socket.peer();
      header.msg_namelen = sizeof(sockaddr_in);
      header.msg_iov = &pieces_[index];
      header.msg_iovlen = 1;
    }
  }

  void send_all() { send(headers_.size()); }

  /// Sends back the frames that have arrived, and returns their number.
  std::size_t reflect() {
    const int count = recvmmsg(fd_, headers_.data(), headers_.size(), MSG_DONTWAIT, nullptr);
    if (count <= 0) return 0;
    send(count);
    return count;
  }

 private:
  void send(std::size_t count) { checked(sendmmsg(fd_, headers_.data(), count, 0), "sendmmsg"); }

  int fd_;
  std::vector<std::byte> storage_;
  std::vector<iovec> pieces_;
  std::vector<mmsghdr> headers_;
};

/// How a bulk request is cut up. The server says how much it has after each `stride` bytes.
struct BulkPlan {
  BulkPlan(const Socket& socket, const Job& job)
      : chunk(job.frame_bytes * std::min(kMaxGsoSegments, kMaxGsoBytes / job.frame_bytes)),
        window(std::max(std::min(socket.receive_buffer_bytes() / 2, kMaxWindowBytes), 2 * chunk)),
        stride(window / 4) {}

  std::size_t chunk;
  std::size_t window;
  std::size_t stride;
};

// The kernel copies straight to the final position. That works only because loopback keeps order.
void serve_bulk(Socket& socket, const Job& job) {
  const BulkPlan plan(socket, job);
  std::vector<std::byte> request(job.bulk_bytes);
  std::vector<std::byte> answer(std::max(job.message_bytes, sizeof(std::size_t)));
  for (;;) {
    for (std::size_t received = 0, reported = 0; received < request.size();) {
      received += socket.receive(std::span(request).subspan(received));
      if (received - reported < plan.stride && received < request.size()) continue;
      reported = received;
      std::memcpy(answer.data(), &reported, sizeof(reported));
      socket.send(answer);
    }
  }
}

void drive_bulk(Socket& socket, const Job& job, Meter& meter) {
  const BulkPlan plan(socket, job);
  socket.set(SOL_UDP, UDP_SEGMENT, static_cast<int>(job.frame_bytes));
  const std::vector<std::byte> request(job.bulk_bytes, std::byte{1});
  meter.time_each([&] {
    for (std::size_t sent = 0, reported = 0; reported < request.size();) {
      const std::size_t size = std::min(plan.chunk, request.size() - sent);
      if (size != 0 && sent + size - reported <= plan.window) {
        socket.send(Bytes(request).subspan(sent, size));
        sent += size;
      } else {
        socket.receive(std::as_writable_bytes(std::span(&reported, 1)));
      }
    }
  });
}

void serve_udp(const Job& job, const Announce& announce) {
  Socket socket;
  if (job.test == Test::kBulk) socket.set(SOL_UDP, UDP_GRO, 1);
  announce(socket.port());
  if (job.test == Test::kBulk) serve_bulk(socket, job);
  if (job.test == Test::kRate) {
    for (Frames frames(socket, job);;) frames.reflect();
  }
  for (std::vector<std::byte> message(job.message_bytes);;) {
    socket.receive(message);
    socket.send(message);
  }
}

void drive_udp(const Job& job, const std::string& port, Meter& meter) {
  Socket socket;
  socket.aim_at(port);
  if (job.test == Test::kBulk) {
    drive_bulk(socket, job, meter);
  } else if (job.test == Test::kRate) {
    Frames frames(socket, job);
    frames.send_all();
    meter.count([&] { return frames.reflect() * job.messages_per_frame; });
  } else {
    std::vector<std::byte> message(job.message_bytes);
    meter.time_each([&] {
      socket.send(message);
      socket.receive(message);
    });
  }
}

}  // namespace
}  // namespace rpc::peers

int main(int argc, char** argv) {
  return rpc::peers::run_echo(argc, argv, {rpc::peers::serve_udp, rpc::peers::drive_udp});
}
