#include "librpc/response.h"

#include "lib/memory/access.h"

namespace rpc {

Response& Response::operator=(Response&& other) noexcept {
  if (this == &other) return *this;
  other.own_payload();
  take(*other.parts_);
  return *this;
}

const absl::Status& Response::status() const {
  static const absl::Status kOk;
  return parts_ ? parts_->status : kOk;
}

const Metadata& Response::metadata() const {
  static const Metadata kNone;
  return parts_ ? parts_->metadata : kNone;
}

const Body& Response::body() const {
  static const Body kNone;
  return parts_ ? parts_->body : kNone;
}

void Response::take(detail::ResponseParts& parts) noexcept {
  parts_ = std::move(parts);
  payload_ = parts_->payload;
}

void Response::own_payload() noexcept {
  if (parts_) return;
  parts_.emplace().buffer = detail::copy_anywhere(pool_, payload_);
  payload_ = parts_->payload = parts_->buffer.bytes();
}

MsgBuf Response::take_payload() {
  own_payload();
  const Bytes payload = std::exchange(parts_->payload, {});
  payload_ = {};
  // Without a buffer, the payload is in the caller's `response_buffer`, and has to be copied.
  return parts_->buffer.empty() ? detail::copy_anywhere(nullptr, payload)
                                : std::move(parts_->buffer);
}

}  // namespace rpc
