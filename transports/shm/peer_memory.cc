#include "transports/shm/peer_memory.h"

#include <array>
#include <cerrno>
#include <utility>

#include "transports/shm/unix_socket.h"

namespace rpc::shm {

PeerMemory::PeerMemory(Segment segment, LeaseMemory& own, LeaseMemory& peers, int socket)
    : segment_(std::move(segment)), own_(own), peers_(peers), socket_(socket), process_(socket) {}

void PeerMemory::close() {
  socket_ = -1;
  regions_.clear();
}

bool PeerMemory::read_socket() {
  std::array<std::byte, 256> bytes{};
  net::FileDescriptor file;
  const ssize_t length = FileMessage::receive(socket_, bytes, file);
  is_socket_drained_ = length <= 0;
  if (length <= 0) return length < 0 && errno == EAGAIN;
  for (const std::byte byte : std::span(bytes).first(length)) {
    if (static_cast<std::size_t>(byte) < regions_.size())
      regions_[static_cast<std::size_t>(byte)] = {};
  }
  const auto number = static_cast<std::size_t>(bytes[length - 1]);
  if (!file || number == 0) return true;
  ++regions_received_;
  regions_.resize(std::max(regions_.size(), number + 1));
  regions_[number] = map_shared_file(file, PeerAccess::kRead).value_or(Mapping());
  return true;
}

const Mapping* PeerMemory::find_region(std::uint32_t number, std::uint32_t sent) {
  // The region's descriptor was sent before the offer, so it is already in the socket.
  constexpr int kMostReads = 2 * kRegionNumbers;
  is_socket_drained_ = false;
  for (int reads = 0; regions_received_ < sent && !is_socket_drained_; ++reads) {
    if (reads == kMostReads) return nullptr;
    read_socket();
  }
  return number < regions_.size() && regions_[number].size != 0 ? &regions_[number] : nullptr;
}

std::uint8_t PeerMemory::send_region(const net::FileDescriptor& file) {
  std::size_t number = 1;
  while (number < kRegionNumbers && numbers_taken_[number]) ++number;
  const auto byte = static_cast<std::byte>(number);
  if (number == kRegionNumbers || FileMessage::send(socket_, {&byte, 1}, file) != 1) return 0;
  numbers_taken_.set(number);
  ++regions_sent_;
  return static_cast<std::uint8_t>(number);
}

// If the socket is full, the peer keeps the memory until the number is used again.
void PeerMemory::withdraw_region(std::uint8_t number) {
  numbers_taken_.reset(number);
  if (is_open()) send(socket_, &number, 1, MSG_NOSIGNAL);
}

std::optional<PeerMemory::LeaseId> PeerMemory::acquire_lease() {
  std::uint32_t index = 0;
  while (index < kLeases && leases_taken_[index]) ++index;
  if (index == kLeases) return std::nullopt;
  leases_taken_.set(index);
  return LeaseId{index, ++generation_};
}

}  // namespace rpc::shm
