#include "lib/packet/send_buffer.h"

#include <functional>

#include "lib/packet/link_config.h"

namespace rpc::detail {

[[gnu::noinline]] void SendBuffer::make_room(std::size_t size, const std::byte* oldest) {
  if (storage_ == nullptr) return grow(size);
  const std::size_t bytes = size + reserve_bytes_;
  std::byte* const begin = begin_;
  std::byte* const end = begin + storage_->size;
  if (oldest == nullptr && !empty()) oldest = front_;
  if (oldest == nullptr) {
    free_replaced();
    write_ = begin;
    free_end_ = end;
  } else if (std::less()(oldest, begin) || !std::less()(oldest, end)) {
    // The oldest packet is in an earlier ring, so nothing in the current ring can be reused yet.
    return grow(size);
  } else {
    free_replaced();
    const bool has_wrapped = write_ <= oldest;
    const bool wraps = !has_wrapped && bytes > static_cast<std::size_t>(end - write_);
    if (wraps) write_ = begin;
    free_end_ = has_wrapped || wraps ? begin + (oldest - begin) : end;
  }
  if (bytes > static_cast<std::size_t>(free_end_ - write_)) grow(size);
}

void SendBuffer::free_replaced() {
  storage_->replaced.reset();
  has_replaced_ = false;
}

void SendBuffer::grow(std::size_t size) {
  // Most links of a large server have one short packet in flight, and need no more than this.
  constexpr std::size_t kFirstBytes = 512;
  constexpr std::size_t kMinPackets = 4;
  const std::size_t packet_bytes = sizeof(wire::PacketHeader) + size;
  const std::size_t bytes =
      storage_ == nullptr
          ? std::max(kFirstBytes, 2 * packet_bytes)
          : std::max(2 * storage_->size, kMinPackets * (packet_bytes + packing_bytes_));
  storage_ = std::make_unique<Storage>(
      Storage{std::make_unique_for_overwrite<std::byte[]>(bytes), bytes, std::move(storage_)});
  has_replaced_ = storage_->replaced != nullptr;
  is_large_ = bytes >= 128 << 10;
  write_ = begin_ = storage_->bytes.get();
  free_end_ = write_ + bytes;
  reserve_bytes_ = std::clamp<std::size_t>(packing_bytes_, sizeof(wire::PacketHeader), bytes / 2);
}

void SendBuffer::trim_if_old(Time now) {
  storage_->keep_until = std::min(storage_->keep_until, now + kTrimDelay);
  if (now >= storage_->keep_until) trim();
}

void SendBuffer::trim() {
  storage_.reset();
  is_large_ = has_replaced_ = false;
  write_ = begin_ = free_end_ = back_ = nullptr;
  limit_ = 0;
}

}  // namespace rpc::detail
