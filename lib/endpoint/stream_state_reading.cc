// How a StreamState takes the peer's bytes, and gives them to the application as messages.
#include <algorithm>

#include "lib/base/status.h"
#include "lib/endpoint/stream_state.h"

namespace rpc::detail {

// Returns whether there is now a message.
bool StreamState::refill() {
  Lock lock(mutex_);
  taken_ += inbox_.size();
  if (rarely(reader_.unread() > kLargeMessageBytes)) {
    ByteBuffer arrived;
    arrived.swap(inbox_);
    lock.unlock();
    reader_.refill(arrived);
    lock.lock();
    if (is_discarding_) return false;
    if (inbox_.empty()) inbox_.swap(arrived);
  } else {
    reader_.refill(inbox_);
  }
  const bool has_whole = reader_.has_message();
  // A whole message still counts, since its memory is held until the next refill.
  const std::size_t size = reader_.next_size();
  const bool is_cut_short =
      !has_whole && reader_.unread() != 0 && inbox_.empty() && is_input_over_ && status_.ok();
  if (size > loop_->max_message_bytes || is_cut_short) {
    lock.unlock();
    abort(size > loop_->max_message_bytes
              ? too_large("stream's message", size, loop_->max_message_bytes)
              : make_status(Cause::kOther, absl::StatusCode::kDataLoss,
                            "the stream ended in the middle of a message"));
    return false;
  }
  // The flow grants credit in steps of at least a quarter of a window, so smaller changes need not
  // be reported.
  constexpr std::size_t kMinReportBytes = wire::StreamOffset::kInitialWindow / 4;
  const bool must_report =
      !reported_ || taken_ - *reported_ >= kMinReportBytes ||
      (size != message_bytes_ && std::max(size, message_bytes_) >= kMinReportBytes);
  message_bytes_ = size;
  if (must_report) {
    reported_ = taken_;
    request_sync(lock);
  }
  return has_whole;
}

bool StreamState::is_at_end() {
  Lock lock(mutex_);
  const bool is_over = is_input_over_;
  lock.unlock();
  // The attempt to read comes first, since the peer can close only once it has been given credit.
  return !has_message() && is_over;
}

void StreamState::on_bytes(Bytes bytes) {
  Lock lock(mutex_);
  if (is_discarding_) {
    taken_ += bytes.size();
    return request_sync(lock);
  }
  inbox_.append(bytes);
  run_due_tasks(lock);
}

// A caller's input ends only when the call does, so that the status is known by then.
void StreamState::on_peer_closed() {
  if (is_caller_) return;
  Lock lock(mutex_);
  is_input_over_ = true;
  run_due_tasks(lock);
}

// Discarded bytes still earn the peer credit, or it could wait for ever to write.
void StreamState::discard_input() {
  is_discarding_ = true;
  taken_ += inbox_.size();
  inbox_.clear(0);
  message_bytes_ = 0;
  reported_ = taken_;
}

}  // namespace rpc::detail
