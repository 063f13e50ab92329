#include "lib/call/stream_flow.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/base/status.h"
#include "lib/call/connection.h"
#include "lib/call/frame_writer.h"

namespace rpc::detail {

using wire::FrameType;
using wire::StreamOffset;

void StreamFlow::attach(Link& link, wire::CallKey key) {
  RPC_ASSERT(link_ == nullptr && !has_transferred());
  link_ = &link;
  context_ = &Connection::of(link).context();
  key_ = key;
  measured_at_ = context_->clock.now();
  // A caller sends no data until the callee reads, so that its request can still be retried.
  send_limit_ = is_caller_ ? 0 : StreamOffset::kInitialWindow;
  receive_limit_ = is_caller_ ? StreamOffset::kInitialWindow : 0;
  received_ = {};
  final_size_.reset();
  has_sent_final_ = has_received_all_ = is_credit_due_ = false;
  update_charge();
}

void StreamFlow::detach() {
  if (link_ == nullptr) return;
  set_charge(0);
  unlink();
  link_ = nullptr;
}

void StreamFlow::set_charge(std::size_t bytes) {
  if (bytes == charge_) return;
  context_->memory.release(link_->peer(), std::exchange(charge_, bytes));
  context_->memory.acquire(link_->peer(), bytes);
}

// A large written message stays buffered in full until its last byte is sent, so it is charged.
std::size_t StreamFlow::large_output_bytes() const {
  const std::uint64_t held = written_ - std::min(written_, sent_ - sending_position_);
  return held > 2 * std::size_t{window_} ? held : 0;
}

void StreamFlow::update_charge() {
  if (is_caller_ || link_ == nullptr) return;
  set_charge(memory_for(window_) + message_bytes_ + large_output_bytes());
}

bool StreamFlow::may_charge(std::size_t old_bytes, std::size_t new_bytes) const {
  return is_caller_ || link_ == nullptr || new_bytes <= old_bytes ||
         context_->memory.has_room(link_->peer(), new_bytes - old_bytes);
}

// A window doubles when a quarter of it has moved quickly. Windows stop growing well before any
// peer's calls would be refused for lack of memory.
void StreamFlow::grow_window() {
  constexpr Duration kQuick = std::chrono::milliseconds(100);
  const std::uint32_t most = context_->config.stream_window_bytes;
  if (window_ >= most || sent_ + read_ - measured_bytes_ < window_ / 4) return;
  const Time now = context_->clock.now();
  measured_bytes_ = sent_ + read_;
  if (now - std::exchange(measured_at_, now) > kQuick + 4 * link_->probe_timeout()) return;
  if (!is_caller_ && !context_->memory.has_room_for_all()) return;
  window_ = std::min(2 * window_, most);
  update_charge();
}

bool StreamFlow::on_written(std::uint64_t total) {
  const std::size_t old_bytes = large_output_bytes();
  written_ = total;
  // Messages that fit the window stay under this, and were allowed for when the stream was
  // admitted.
  const std::size_t bytes = large_output_bytes();
  if (bytes > 5 * std::size_t{window_} && !may_charge(old_bytes, bytes)) {
    sending_.clear(0);
    Connection::of(*link_).callee().abort(key_,
                                          pool_exhausted(bytes, context_->pool.limit_bytes()));
    return false;
  }
  update_charge();
  owner_has_more_ = !is_owner_closed_;
  wake();
  return true;
}

bool StreamFlow::on_read(std::uint64_t total, std::size_t message_bytes) {
  if (link_ == nullptr) return true;
  if (message_bytes <= window_) message_bytes = 0;
  if (!may_charge(message_bytes_, message_bytes)) return false;
  message_bytes_ = message_bytes;
  update_charge();
  read_ = total;
  grow_window();
  if (!final_size_ && read_ + window_ >= receive_limit_ + window_ / 4) {
    receive_limit_ = read_ + window_;
    is_credit_due_ = true;
    wake();
  }
  return true;
}

bool StreamFlow::on_data(Bytes body) {
  if (body.size() < sizeof(StreamOffset)) return false;
  const auto header = load<StreamOffset>(body.data());
  const Bytes bytes = body.subspan(sizeof(header));
  const std::uint64_t end = header.offset() + bytes.size();
  if (end > final_size_.value_or(receive_limit_)) return false;
  if (header.is_final()) {
    if (end < received_.end() || final_size_.value_or(end) != end) return false;
    final_size_ = end;
  }
  if (!received_.add(header.offset(), bytes, [this](Bytes next) { owner_.on_bytes(next); })) {
    return false;
  }
  if (final_size_ && received_.end() >= *final_size_ && !std::exchange(has_received_all_, true)) {
    owner_.on_peer_closed();
    // The callee delays its response until a credit confirms that all of its data has arrived.
    is_credit_due_ = is_caller_;
    wake();
  }
  return true;
}

bool StreamFlow::on_credit(Bytes body) {
  if (body.size() != sizeof(StreamOffset)) return false;
  const auto credit = load<StreamOffset>(body.data());
  if (credit.is_final() && has_sent_final_) owner_.on_delivered();
  send_limit_ = std::max(send_limit_, credit.offset());
  wake();
  return true;
}

bool StreamFlow::has_frames() const {
  if (is_credit_due_) return true;
  if (send_limit_ == 0) return false;
  if (!sending_.empty()) return sent_ < send_limit_;
  return owner_has_more_ || (is_owner_closed_ && !has_sent_final_);
}

void StreamFlow::wake() {
  if (link_ != nullptr && !is_linked() && has_frames()) Connection::of(*link_).queue(*this);
}

std::size_t StreamFlow::take_turn() {
  const bool was_waiting = awaits_credit();
  const std::size_t bytes = write_credit() + write_data();
  if (!was_waiting && awaits_credit()) ++context_->counters.stream_credit_waits;
  return bytes;
}

std::size_t StreamFlow::write_credit() {
  if (!std::exchange(is_credit_due_, false)) return 0;
  write_frame(*link_, is_caller_ ? FrameType::kCallerCredit : FrameType::kCalleeCredit, key_, {},
              StreamOffset(receive_limit_, has_received_all_));
  return sizeof(StreamOffset);
}

std::size_t StreamFlow::write_data() {
  if (send_limit_ == 0 || has_sent_final_) return 0;
  if (sending_.empty() && std::exchange(owner_has_more_, false)) {
    const StreamOwner::Rest rest = owner_.take_written(sending_);
    owner_has_more_ = rest == StreamOwner::Rest::kMoreBytes;
    is_owner_closed_ = rest == StreamOwner::Rest::kEnd;
  }
  const Bytes rest = sending_.bytes().subspan(sending_position_);
  const std::size_t room =
      link_->max_payload_bytes() - sizeof(wire::FrameHeader) - sizeof(StreamOffset);
  const std::size_t size = std::min<std::uint64_t>({rest.size(), room, send_limit_ - sent_});
  has_sent_final_ = is_owner_closed_ && size == rest.size();
  if (size == 0 && !has_sent_final_) return 0;
  write_frame(*link_, is_caller_ ? FrameType::kCallerData : FrameType::kCalleeData, key_,
              rest.first(size), StreamOffset(sent_, has_sent_final_));
  sending_position_ += size;
  sent_ += size;
  if (size == rest.size()) {
    sending_.clear(2 * std::size_t{window_});
    sending_position_ = 0;
    update_charge();
  }
  grow_window();
  // A large message keeps its memory to the end, so the next must wait until then.
  if (sending_.size() <= 2 * std::size_t{window_}) owner_.on_write_limit(sent_ + window_);
  return size + sizeof(StreamOffset);
}

void StreamQueue::fill(Link& link) {
  constexpr std::uint32_t kMaxBytesAtOnce = 64 << 10;
  const std::size_t most = std::clamp(link.window_bytes(), 1U, kMaxBytesAtOnce);
  const std::uint64_t last_position = link.write_position() + kMaxPacketsAtOnce;
  for (std::size_t written = 0;
       !ready_.empty() && written < most && link.write_position() < last_position;) {
    StreamFlow& stream = ready_.pop_front();
    written += stream.take_turn();
    if (stream.has_frames()) ready_.push_back(stream);
  }
  position_ = link.write_position();
}

}  // namespace rpc::detail
