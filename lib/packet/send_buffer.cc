#include "lib/packet/send_buffer.h"

#include <functional>

namespace rpc::detail {

[[gnu::noinline]] void SendBuffer::make_room(std::size_t bytes, const std::byte* oldest) {
  if (storage_ == nullptr) return grow(bytes);
  std::byte* const begin = storage_->bytes.get();
  std::byte* const end = begin + storage_->size;
  if (oldest == nullptr && !empty()) oldest = front_;
  if (oldest == nullptr) {
    storage_->replaced.reset();
    write_ = begin;
    free_end_ = end;
  } else if (std::less()(oldest, begin) || !std::less()(oldest, end)) {
    // The oldest packet is in a ring that was replaced, so all of this one is still needed.
    return grow(bytes);
  } else {
    storage_->replaced.reset();
    const bool has_wrapped = write_ <= oldest;
    const bool wraps = !has_wrapped && bytes > static_cast<std::size_t>(end - write_);
    if (wraps) write_ = begin;
    free_end_ = has_wrapped || wraps ? begin + (oldest - begin) : end;
  }
  if (bytes > static_cast<std::size_t>(free_end_ - write_)) grow(bytes);
}

void SendBuffer::grow(std::size_t bytes) {
  // Most links of a large server have one short packet in flight, and need no more than this.
  constexpr std::size_t kFirstBytes = 512;
  constexpr std::size_t kLeastPackets = 4;
  const std::size_t size =
      storage_ == nullptr ? std::max(kFirstBytes, 2 * bytes)
                          : std::max(2 * storage_->size,
                                     kLeastPackets * std::max<std::size_t>(bytes, packing_bytes_));
  storage_ = std::make_unique<Storage>(
      Storage{std::make_unique_for_overwrite<std::byte[]>(size), size, std::move(storage_)});
  write_ = storage_->bytes.get();
  free_end_ = write_ + size;
  fill_bytes_ = std::min<std::size_t>(packing_bytes_, size / 2);
}

void SendBuffer::trim() {
  storage_.reset();
  write_ = free_end_ = back_ = nullptr;
  room_ = fill_bytes_ = 0;
}

}  // namespace rpc::detail
