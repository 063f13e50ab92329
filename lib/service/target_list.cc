#include "lib/service/target_list.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc {

Targets::Targets(std::string_view list) {
  for (const absl::string_view target :
       absl::StrSplit(detail::to_absl(list), ',', absl::SkipWhitespace())) {
    addresses.emplace_back(absl::StripAsciiWhitespace(target));
  }
}

}  // namespace rpc

namespace rpc::detail {

TargetList::TargetList(std::shared_ptr<LoopHandle> loop, Targets targets,
                       const ChannelOptions& options, absl::AnyInvocable<void()> on_change)
    : loop_(std::move(loop)),
      resolver_(std::move(targets.resolver)),
      interval_(options.resolve_interval),
      has_affinity_(options.balancing == Balancing::kFirstAvailable ||
                    options.balancing == Balancing::kByKey),
      on_change_(std::move(on_change)) {
  for (std::string& target : targets.addresses) names_.push_back({std::move(target)});
}

absl::Status TargetList::start() {
  if (resolver_) {
    resolver_error_ = make_status(Cause::kPeerUnreachable, "the resolver has not answered yet");
    refresh_by(Time());
    return absl::OkStatus();
  }
  if (names_.empty()) return absl::InvalidArgumentError("a channel needs at least one target");
  refresh();
  for (const Name& name : names_) {
    if (absl::IsInvalidArgument(name.error)) return name.error;
  }
  return absl::OkStatus();
}

void TargetList::refresh_soon() { refresh_by(refreshed_at_ + std::chrono::seconds(1)); }

void TargetList::refresh_by(Time time) {
  if (time >= refresh_at_) return;
  EventLoop& loop = loop_->loop;
  loop.task_timers().cancel(refresh_timer_);
  refresh_at_ = time;
  refresh_timer_ =
      loop.run_after(until(time, loop.context().clock.now()), [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->refresh();
      });
}

void TargetList::refresh() {
  if (is_stopped_) {
    // A channel with its own thread is about to end its calls itself.
    if (!resolver_ || has_called_resolver_ || lender_ != nullptr) return;
    resolver_error_ = make_status(Cause::kSessionClosed,
                                  "the channel was dropped before it had called its resolver");
    return on_change_();
  }
  refreshed_at_ = loop_->loop.context().clock.refresh();
  refresh_at_ = kNever;
  refresh_by(after(refreshed_at_, interval_));
  for (Name& name : names_) name.is_due = true;
  look_up_names();
  if (!resolver_) return;
  if (lender_ == nullptr) return call_resolver();
  lender_->run_on_own_thread([self = shared_from_this()] { self->call_resolver(); });
}

void TargetList::call_resolver() {
  if (is_stopped_) return;
  has_called_resolver_ = true;
  resolver_(
      [loop = loop_, weak = weak_from_this()](absl::StatusOr<std::vector<std::string>> targets) {
        run_soon(*loop, [weak, targets = std::move(targets)] {
          if (const auto self = weak.lock()) self->on_update(targets);
        });
      });
}

void TargetList::on_update(const absl::StatusOr<std::vector<std::string>>& targets) {
  if (!targets.ok()) {
    resolver_error_ = make_status(Cause::kPeerUnreachable,
                                  concat("the resolver failed: ", targets.status().message()));
    return refresh_soon();
  }
  resolver_error_ = absl::OkStatus();
  std::vector<Name> names;
  for (const std::string& target : *targets) {
    const auto known = std::ranges::find(names_, target, &Name::target);
    names.push_back(known != names_.end() ? *known : Name{target});
  }
  names_ = std::move(names);
  note_change();
  look_up_names();
}

void TargetList::look_up_names() {
  EventLoop& loop = loop_->loop;
  bool is_waiting = false;
  for (Name& name : names_) {
    if (!name.is_due) continue;
    name.is_due = !look_up(name);
    is_waiting |= name.is_due;
    if (!name.is_due) note_change();
    if (!name.error.ok()) refresh_soon();
  }
  if (unreported_change_) {
    unreported_change_->advance(loop.context().clock.now());
    const bool is_partial = has_affinity_ && std::ranges::any_of(names_, &Name::is_new);
    if (!is_partial || unreported_change_->is_over()) report_change();
  }
  loop.task_timers().cancel(look_up_timer_);
  if (!is_waiting) return;
  // A transport does not signal when a look-up finishes, so poll for it.
  look_up_timer_ = loop.run_after(std::chrono::milliseconds(1), [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->look_up_names();
  });
}

bool TargetList::look_up(Name& name) {
  Setup& setup = loop_->loop.setup();
  const absl::StatusOr<std::string_view> address = setup.strip_scheme(name.target);
  if (!address.ok()) {
    name.error = make_status(Cause::kSettingsMismatch, absl::StatusCode::kInvalidArgument,
                             concat(address.status().message()));
    return true;
  }
  const auto found = setup.transport->look_up(*address, loop_->loop.context().clock.now());
  if (!found.ok()) {
    name.error = unreachable(name.target, found.status());
    return true;
  }
  if (found->empty()) return false;
  name.error = absl::OkStatus();
  name.addresses.clear();
  for (const std::string& each : *found)
    name.addresses.push_back({each, setup.server_name_for(*address)});
  return true;
}

void TargetList::note_change() {
  if (!unreported_change_) unreported_change_.emplace();
}

void TargetList::report_change() {
  unreported_change_.reset();
  addresses_.clear();
  absl::flat_hash_set<std::string> seen;
  for (const Name& name : names_) {
    for (const ServerAddress& server : name.addresses) {
      if (seen.insert(server.address).second) addresses_.push_back(server);
    }
  }
  on_change_();
}

bool TargetList::is_hopeless() const {
  const absl::Status reason = status();
  return absl::IsInvalidArgument(reason) || cause_of(reason) == Cause::kSessionClosed;
}

absl::Status TargetList::status() const {
  if (!resolver_error_.ok()) return resolver_error_;
  if (names_.empty()) return make_status(Cause::kPeerUnreachable, "the resolver gave no server");
  // A channel fails its calls immediately on a malformed target, so that error is returned only if
  // every target is malformed.
  const auto explains = [](const Name& name) {
    return name.addresses.empty() && !absl::IsInvalidArgument(name.error);
  };
  const auto found = std::ranges::find_if(names_, explains);
  if (found == names_.end() && !addresses().empty())
    return make_status(Cause::kPeerUnreachable, "the servers have only just been found");
  const Name& name = found != names_.end() ? *found : names_.front();
  if (!name.error.ok()) return name.error;
  return make_status(Cause::kPeerUnreachable, concat("DNS has not resolved ", name.target, " yet"));
}

}  // namespace rpc::detail
