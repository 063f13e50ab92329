#include "lib/call/direct_transfer.h"

#include <absl/container/inlined_vector.h>

#include "lib/call/call_context.h"
#include "lib/call/frame_writer.h"

namespace rpc::detail {

// A Pull is a duplicate unless it starts where the last Offer ended.
void DirectSender::on_pull(std::uint32_t offset, Bytes request) {
  if (offset != offset_ || is_linked() || has_declined_) return;
  exposure_.reset();
  if (has_offered_all()) return;
  const auto rest = bulk_.pieces().subspan(next_piece_);
  const std::size_t room =
      link.max_payload_bytes() - sizeof(wire::FrameHeader) - sizeof(wire::DirectHeader);
  constexpr std::size_t kLeastRoom = 128;
  if (room >= kLeastRoom) {
    exposure_ = context_.direct->expose(link.route(), request, rest, bulk_.hold(rest.front()), room,
                                        context_.clock.now());
  }
  context_.direct_transfers.push_back(*this);
  advance();
}

void DirectSender::advance() {
  const DirectState state =
      exposure_ != nullptr ? exposure_->advance(context_.clock.now()) : DirectState::kFailed;
  if (state == DirectState::kPending) return;
  unlink();
  wire::DirectHeader header{.offset = offset_};
  if (state == DirectState::kDone) {
    for (std::size_t left = exposure_->pieces(); left != 0; --left) {
      header.bytes += bulk_.pieces()[next_piece_++].bytes.size();
    }
    offset_ += header.bytes;
    if (is_response) context_.outbound_responses.on_moved(header.bytes);
  } else {
    exposure_.reset();
    has_declined_ = true;
  }
  write_frame(link, is_response ? wire::FrameType::kResponseOffer : wire::FrameType::kRequestOffer,
              key, exposure_ != nullptr ? exposure_->offer() : Bytes(), header);
}

std::unique_ptr<DirectReceiver> DirectReceiver::start(Link& session, CallContext& context,
                                                      wire::CallKey call, bool of_response,
                                                      const PieceList& destination,
                                                      bool may_borrow) {
  if (context.direct == nullptr) return nullptr;
  std::unique_ptr<DirectRead> read =
      context.direct->prepare_read(session.route(), context.clock.now());
  if (read == nullptr) return nullptr;
  auto receiver = std::make_unique<DirectReceiver>(session, context, call, of_response, destination,
                                                   may_borrow, std::move(read));
  receiver->pull();
  return receiver;
}

void DirectReceiver::pull() const {
  write_frame(link, is_response ? wire::FrameType::kResponsePull : wire::FrameType::kRequestPull,
              key, read_->request(), wire::DirectHeader{.offset = offset_});
}

DirectState DirectReceiver::on_offer(wire::DirectHeader header, Bytes offer) {
  if (header.offset != offset_ || is_reading()) return DirectState::kPending;
  if (header.bytes == 0 || header.bytes > destination_.size() - offset_)
    return DirectState::kFailed;
  step_bytes_ = header.bytes;
  if (may_borrow_ && step_bytes_ == destination_.size()) {
    borrowed_ = read_->borrow(offer, step_bytes_);
    if (borrowed_) return finish_step();
  }
  absl::InlinedVector<MemoryPiece, 4> parts;
  destination_.for_each_part(offset_, step_bytes_,
                             [&parts](const MemoryPiece& part) { parts.push_back(part); });
  read_->start(offer, parts, context_.clock.now());
  context_.direct_transfers.push_back(*this);
  return advance();
}

DirectState DirectReceiver::advance() {
  const DirectState state = read_->advance(context_.clock.now());
  if (state == DirectState::kPending) return state;
  unlink();
  return state == DirectState::kDone ? finish_step() : state;
}

// The last Pull requests nothing, and tells the sender to revoke access to its memory.
DirectState DirectReceiver::finish_step() {
  offset_ += step_bytes_;
  if (!is_response) context_.inbound_requests.on_moved(step_bytes_);
  pull();
  return offset_ == destination_.size() ? DirectState::kDone : DirectState::kPending;
}

}  // namespace rpc::detail
