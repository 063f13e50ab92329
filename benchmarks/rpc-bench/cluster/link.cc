#include "benchmarks/rpc-bench/cluster/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {

std::optional<Message> Link::await(WallClock::time_point deadline) {
  while (true) {
    if (std::optional<Message> message = receive()) return message;
    if (was_interrupted || WallClock::now() >= deadline) return std::nullopt;
    pollfd readable{fd(), POLLIN, 0};
    poll(&readable, 1, fd() >= 0 ? 100 : 10);
  }
}

SocketLink::SocketLink(int socket, Peer peer) : socket_(socket), peer_(peer) {
  const timeval timeout{.tv_sec = 30, .tv_usec = 0};
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

SocketLink::~SocketLink() { close(socket_); }

void SocketLink::send(const Message& message) {
  const std::string line = encode(message);
  const std::lock_guard lock(sending_);
  for (std::size_t done = 0; done < line.size();) {
    const ssize_t sent = ::send(socket_, line.data() + done, line.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) {
      shutdown(socket_, SHUT_RDWR);
      return;
    }
    done += static_cast<std::size_t>(sent);
  }
}

std::optional<Message> SocketLink::receive() {
  // Enough for the proofs of 200 keys.
  constexpr std::size_t kMaxGreetingBytes = 16 << 10;
  std::size_t end = input_.find('\n');
  while (end == std::string::npos) {
    if (peer_ == Peer::kUnknown && input_.size() > kMaxGreetingBytes) {
      throw LinkClosed("is not rpc-bench");
    }
    std::array<char, 1 << 16> block;
    const ssize_t size = recv(socket_, block.data(), block.size(), MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (size <= 0) throw LinkClosed("went away");
    input_.append(block.data(), static_cast<std::size_t>(size));
    end = input_.find('\n', input_.size() - static_cast<std::size_t>(size));
  }
  const std::string line = input_.substr(0, end);
  input_.erase(0, end + 1);
  try {
    return peer_ == Peer::kUnknown ? decode_greeting(line) : decode(line);
  } catch (const std::exception&) {
    throw LinkClosed("is not this version of rpc-bench");
  }
}

}  // namespace rpc::bench
