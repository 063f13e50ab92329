#include "lib/packet/candidates.h"

#include <algorithm>
#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"

namespace rpc::detail {
namespace {

// Runs before each Hello, because on some transports a restarted peer has a new route.
absl::Status find_route(LinkContext& context, std::string_view name,
                        Candidates::Candidate& candidate) {
  const Time now = context.clock.now();
  const auto route = context.transport.resolve(candidate.address, now);
  if (!route.ok() && !candidate.route) return unreachable(name, route.status());
  if (!route.ok() || !route->has_value()) return absl::OkStatus();
  if (!context.config.security.allows_other_hosts &&
      !context.transport.is_on_this_host(**route, now)) {
    candidate.route.reset();
    return make_status(
        Cause::kSecurityMismatch,
        concat("cannot connect to ", name,
               ": an endpoint with no credentials talks only to its own host; ", kOtherHostAdvice));
  }
  candidate.route = *route;
  return absl::OkStatus();
}

}  // namespace

absl::Status Candidates::refresh(LinkContext& context, std::string_view name) {
  const Time now = context.clock.now();
  if (!has_chosen_) {
    const auto addresses = context.transport.look_up(name, now);
    if (addresses.ok()) add(*addresses);
    if (candidates_.empty()) {
      return addresses.ok() ? absl::OkStatus() : unreachable(name, addresses.status());
    }
  }
  started_at_ = std::min(started_at_, now);
  absl::Status first_error;
  bool is_any_usable = false;
  for (Candidate& candidate : candidates_) {
    const absl::Status status = find_route(context, name, candidate);
    candidate.wants_hello = candidate.route.has_value();
    first_error.Update(status);
    is_any_usable |= status.ok();
    if (is_any_usable && now < started_at_ + kHeadStart) break;
  }
  return is_any_usable ? absl::OkStatus() : first_error;
}

// A name's addresses may change while it is being dialed.
void Candidates::add(std::span<const std::string> addresses) {
  for (const std::string& address : addresses) {
    if (candidates_.size() == kMaxCandidates) return;
    if (std::ranges::find(candidates_, address, &Candidate::address) == candidates_.end()) {
      candidates_.push_back({.address = address});
    }
  }
}

void Candidates::choose(std::size_t index) {
  std::swap(candidates_[0], candidates_[index]);
  candidates_.resize(1);
  has_chosen_ = true;
}

void Candidates::move_to_port(std::uint16_t port) {
  first_address_ = std::move(candidates_[0].address);
  candidates_[0] = {.address =
                        concat(first_address_.substr(0, first_address_.rfind(':')), ":", port)};
}

void Candidates::move_back() { candidates_[0] = {.address = first_address_}; }

std::optional<Route> Candidates::route() const {
  for (const Candidate& candidate : candidates_) {
    if (candidate.route) return candidate.route;
  }
  return std::nullopt;
}

std::string Candidates::describe(std::string_view name) const {
  std::string tried;
  for (const Candidate& candidate : candidates_) {
    if (!candidate.route || candidate.address == name) continue;
    tried += concat(tried.empty() ? "; tried " : ", ", candidate.address);
  }
  return tried;
}

}  // namespace rpc::detail
