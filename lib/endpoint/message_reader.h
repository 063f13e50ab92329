// Splits the bytes of a stream into length-prefixed messages.
#pragma once

#include <cstddef>
#include <utility>

#include "lib/base/byte_buffer.h"
#include "lib/call/frames.h"

namespace rpc::detail {

class MessageReader {
 public:
  explicit MessageReader(std::size_t max_message_bytes) : max_message_bytes_(max_message_bytes) {}

  /// Whether the next message has arrived in full, and is within the size limit.
  bool has_message() const {
    return unread() >= kPrefixBytes && next_size() <= unread() - kPrefixBytes &&
           next_size() <= max_message_bytes_;
  }

  /// Returns the next message. Requires `has_message()`. The view is valid until `refill`.
  Bytes take() {
    const Bytes message = buffer_.bytes().subspan(position_ + kPrefixBytes, next_size());
    position_ += kPrefixBytes + message.size();
    return message;
  }

  /// Takes all of `more`, and leaves it empty.
  void refill(ByteBuffer& more) {
    // A buffer that grew beyond this size for a large message is freed, and not reused for small
    // ones.
    constexpr std::size_t kKeptBytes = 1 << 20;
    if (unread() == 0) {
      position_ = 0;
      buffer_.swap(more);
    } else if (position_ > kKeptBytes) {
      ByteBuffer rest;
      rest.append(buffer_.bytes().subspan(std::exchange(position_, 0)));
      rest.append(more.bytes());
      buffer_.swap(rest);
    } else {
      buffer_.erase_front(std::exchange(position_, 0));
      buffer_.append(more.bytes());
    }
    more.clear(kKeptBytes);
  }

  std::size_t unread() const { return buffer_.size() - position_; }
  /// Returns the size of the next message, or 0 if its length prefix has not arrived.
  std::size_t next_size() const {
    if (unread() < kPrefixBytes) return 0;
    return load<wire::StreamMessageSize>(buffer_.bytes().data() + position_);
  }

 private:
  static constexpr std::size_t kPrefixBytes = sizeof(wire::StreamMessageSize);

  ByteBuffer buffer_;
  std::size_t position_ = 0;
  std::size_t max_message_bytes_;
};

}  // namespace rpc::detail
