#include "smr/client.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "smr/security_failure.h"

namespace apps::smr {

Client::Client(rpc::Endpoint& endpoint, ClientOptions options)
    : endpoint_(endpoint), options_(std::move(options)), random_(options_.seed) {}

rpc::Task<absl::Status> Client::put(std::string key, std::string value) {
  if (idle_writers_.empty()) idle_writers_.push_back({.id = random_()});
  Writer writer = idle_writers_.back();
  idle_writers_.pop_back();
  const Command command{value, key, writer.id, ++writer.sequence};
  const absl::StatusOr<Outcome> outcome = co_await execute(command);
  idle_writers_.push_back(writer);
  co_return outcome.status();
}

rpc::Task<absl::StatusOr<std::optional<std::string>>> Client::get(std::string key) {
  const Command command{std::nullopt, key};
  absl::StatusOr<Outcome> outcome = co_await execute(command);
  if (!outcome.ok()) co_return outcome.status();
  co_return std::move(outcome->value);
}

rpc::Task<absl::StatusOr<Outcome>> Client::execute(Command command) {
  constexpr rpc::Duration kPause = std::chrono::milliseconds(10);
  const rpc::Time deadline = endpoint_.now() + options_.timeout;
  const rpc::CallOptions call_options{.timeout =
                                          std::min(options_.attempt_timeout, options_.timeout)};
  std::set<std::size_t> refusers;
  bool may_have_run = false;
  for (bool is_first = true;; is_first = false) {
    const std::size_t replica = presumed_leader_;
    rpc::Reply<Outcome> reply =
        co_await rpc::async_call(session_with(replica), kExecute, command, call_options);
    // No other replica would take what this one turned down.
    if (reply.ok() ? reply->is_committed : reply.cause() == rpc::Cause::kApplication) {
      co_return std::move(reply);
    }
    if (is_security_failure(reply.status())) {
      refusers.insert(replica);
    } else {
      may_have_run = true;
    }
    if (!may_have_run && refusers.size() == options_.cluster.size()) co_return reply.status();
    if (endpoint_.now() >= deadline) {
      co_return absl::UnavailableError(
          absl::StrCat("no leader answered within ", options_.timeout.count(),
                       " ms, so the outcome is unknown; ", options_.cluster[replica], ": ",
                       reply.ok() ? "not the leader" : reply.status().message()));
    }
    turn_from(replica, reply.ok() ? reply->leader : std::nullopt);
    if (!is_first) co_await rpc::sleep_for(endpoint_, kPause);
  }
}

const rpc::Session& Client::session_with(std::size_t replica) {
  sessions_.resize(options_.cluster.size());
  rpc::Session& session = sessions_[replica];
  if (!session.status().ok()) session = endpoint_.connect(options_.cluster[replica]);
  return session;
}

void Client::turn_from(std::size_t replica, const std::optional<std::string>& leader) {
  // Another operation has already moved on.
  if (replica != presumed_leader_) return;
  std::vector<std::string>& cluster = options_.cluster;
  if (!leader) {
    presumed_leader_ = (replica + 1) % cluster.size();
    return;
  }
  presumed_leader_ = std::ranges::find(cluster, *leader) - cluster.begin();
  if (presumed_leader_ == cluster.size()) cluster.push_back(*leader);
}

}  // namespace apps::smr
