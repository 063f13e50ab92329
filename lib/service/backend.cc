#include "lib/service/backend.h"

#include <algorithm>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/memory/access.h"

namespace rpc::detail {

bool Backend::is_misconfigured() const {
  if (session_ != nullptr) return false;
  switch (cause_of(last_error_)) {
    case Cause::kVersionMismatch:
    case Cause::kSettingsMismatch:
    case Cause::kSecurityMismatch:
    case Cause::kUnauthenticated:
    case Cause::kPermissionDenied:
      return true;
    default:
      return absl::IsInvalidArgument(last_error_);
  }
}

absl::Status Backend::status() const {
  if (is_ready()) return absl::OkStatus();
  if (session_ != nullptr && session_->state() > SessionState::kConnected)
    return session_->status();
  if (session_ != nullptr && session_->is_peer_draining()) {
    return make_status(Cause::kShuttingDown, concat(server_.address, " is shutting down"));
  }
  if (!last_error_.ok()) return last_error_;
  return make_status(Cause::kPeerUnreachable, concat(server_.address, " has not answered yet"));
}

SharedSession Backend::take_lost_session(Time now, Random& random) {
  if (session_ == nullptr || session_->state() == SessionState::kConnecting) return nullptr;
  stop_awaiting();
  last_error_ = status();
  if (last_error_.ok()) return nullptr;
  // The back-off is reset only after a long-lived session, so that a server that keeps failing soon
  // after it accepts gets no more connection attempts than one that refuses.
  constexpr Duration kStable = std::chrono::seconds(10);
  if (now - dialed_at_ >= kStable) back_off_.reset();
  lost_at_ = now;
  pause_ = back_off_.next(random);
  latency = {};
  return std::exchange(session_, nullptr);
}

Time Backend::reconnect_at(bool is_urgent) const {
  if (session_ != nullptr) return kNever;
  return lost_at_ + (is_urgent ? pause_ / 8 : pause_);
}

void Backend::connect(EventLoop& loop, SessionOptions options, absl::AnyInvocable<void()> watcher) {
  if (!options.server_name) options.server_name = server_.server_name;
  Session session = loop.connect(server_.address, options);
  session_ = std::move(Access::handle(session));
  session_->join_channel(std::move(watcher));
  dialed_at_ = loop.context().clock.now();
}

Time Backend::check(Time now, bool is_urgent) {
  head_start_.advance(now);
  // A session that failed inside `connect` never calls its watcher, so check it immediately.
  if (session_ != nullptr && session_->state() == SessionState::kFailed) return now;
  return is_awaited() ? head_start_.next_step() : reconnect_at(is_urgent);
}

}  // namespace rpc::detail
