#include "apps/smr/client.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <utility>

#include "apps/common/process.h"

namespace apps::smr {

Client::Client(rpc::Endpoint& endpoint, ClientOptions options)
    : endpoint_(endpoint), options_(std::move(options)), random_(options_.seed) {
  // Followers reject commands, so the channel moves on until it finds the leader, and stays there.
  // An election takes any number of attempts, so only the timeout limits them.
  replicas_ = value_or_throw(rpc::Channel::create(
      endpoint, [this](const rpc::TargetUpdate& update) { find_replicas(update); },
      {.balancing = rpc::Balancing::kFirstAvailable,
       .max_attempts = UINT32_MAX,
       .hedge_after = options_.attempt_timeout,
       .retry_budget = {.max_tokens = INFINITY}}));
}

rpc::Task<absl::Status> Client::put(std::string key, std::string value) {
  if (idle_writers_.empty()) idle_writers_.push_back({.id = random_()});
  Writer writer = idle_writers_.back();
  idle_writers_.pop_back();
  const Command command{value, key, writer.id, ++writer.sequence};
  const absl::StatusOr<Outcome> outcome = co_await execute(command);
  idle_writers_.push_back(writer);
  co_return outcome.status();
}

rpc::Task<absl::StatusOr<Outcome>> Client::get(std::string key) {
  const Command command{std::nullopt, key};
  co_return co_await execute(command);
}

rpc::Task<absl::StatusOr<Outcome>> Client::execute(Command command) {
  const rpc::Time deadline = endpoint_.now() + options_.timeout;
  absl::StatusOr<Outcome> outcome;
  // A channel never repeats a call that its handler failed, as a deposed leader's does.
  do {
    const rpc::CallOptions call_options{.timeout = deadline - endpoint_.now()};
    outcome = co_await rpc::async_call(replicas_, kExecute, command, call_options);
  } while (absl::IsAborted(outcome.status()));
  const absl::Status& status = outcome.status();
  if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) co_return outcome;
  co_return absl::UnavailableError(
      absl::StrCat("no leader answered within ", options_.timeout.count(),
                   " ms, so the outcome is unknown; ", status.message()));
}

// The leader may not be among the replicas that the client was given.
void Client::find_replicas(const rpc::TargetUpdate& update) {
  if (replicas_.servers().empty()) update(options_.cluster);
  rpc::call(replicas_, kMembers, {}, {}, [update, all = options_.cluster](auto members) mutable {
    if (!members.ok()) return;
    all.insert(all.end(), members->begin(), members->end());
    update(all);
  }).IgnoreError();
}

}  // namespace apps::smr
