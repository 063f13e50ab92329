#include "transports/shm/channel.h"

#include <sys/socket.h>

namespace rpc::shm {

Channel::Channel(const Segment& segment, Role role, int socket, const Route& route)
    : reader_(role == Role::kDialer ? segment->to_dialer : segment->to_listener),
      writer_(role == Role::kDialer ? segment->to_listener : segment->to_dialer),
      socket_(socket),
      route_(route),
      memory_(std::make_shared<PeerMemory>(
          segment, (role == Role::kDialer ? segment->to_listener : segment->to_dialer).leases,
          (role == Role::kDialer ? segment->to_dialer : segment->to_listener).leases, socket)) {}

bool Channel::park() {
  release();
  is_parked_ = state_ == State::kOpen && reader_.request_bell();
  return is_parked_;
}

void Channel::unpark() {
  reader_.cancel_bell();
  is_parked_ = false;
  was_active_ = true;
}

void Channel::answer_bell() {
  if (!memory_->read_socket() && state_ == State::kOpen) state_ = State::kHungUp;
}

// It fails only if bells are already waiting, or if the peer has gone, which the socket will show.
void Channel::ring_bell() const {
  const char bell = 0;
  send(socket_, &bell, sizeof(bell), MSG_NOSIGNAL);
}

// A stray write can erase a datagram or a request for the bell, and leave what looks like a quiet
// ring. Only the writer can tell, and without this the two sides would never talk again.
void Channel::audit(Time now) {
  constexpr Duration kAuditInterval = std::chrono::milliseconds(100);
  next_audit_ = now + kAuditInterval;
  if (state_ != State::kOpen) return;
  const RingWriter::Backlog backlog = writer_.inspect();
  if (backlog == RingWriter::Backlog::kStuck) ring_bell();
  if (backlog == RingWriter::Backlog::kCorrupt) {
    state_ = State::kCorrupt;
    // Makes the socket readable, so that the channel is removed even if it is parked.
    shutdown(socket_, SHUT_RDWR);
  }
}

}  // namespace rpc::shm
