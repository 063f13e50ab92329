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
  is_parked_ = state_ == State::kOpen && reader_.request_wakeup();
  return is_parked_;
}

void Channel::unpark() {
  reader_.cancel_wakeup();
  is_parked_ = false;
  was_active_ = true;
}

void Channel::on_socket_readable() {
  if (memory_->read_socket() || state_ != State::kOpen) return;
  state_ = State::kHungUp;
  memory_->mark_hung_up();
}

// The send fails only if doorbells are already queued, or after a hang-up, which a read detects.
void Channel::ring_doorbell() const {
  const char doorbell = 0;
  send(socket_, &doorbell, sizeof(doorbell), MSG_NOSIGNAL);
}

// A stray write to shared memory can erase a datagram or a wakeup request, and leave what looks
// like an idle ring. Only the writer can detect that, and without it the channel would hang.
void Channel::check_ring(Time now) {
  constexpr Duration kRingCheckInterval = std::chrono::milliseconds(100);
  next_ring_check_ = now + kRingCheckInterval;
  if (state_ != State::kOpen) return;
  const RingWriter::Backlog backlog = writer_.inspect();
  if (backlog == RingWriter::Backlog::kStuck) ring_doorbell();
  if (backlog == RingWriter::Backlog::kCorrupt) {
    state_ = State::kCorrupt;
    // The peer takes a hang-up to mean that nothing more will be written to its memory.
    memory_->mark_peer_unwritable();
    // Makes the socket readable, so that the channel is removed even if it is parked.
    shutdown(socket_, SHUT_RDWR);
  }
}

}  // namespace rpc::shm
