#include "lib/service/server_core.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/endpoint/worker_pool.h"
#include "lib/service/server_endpoints.h"
#include "lib/service/server_stats.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {

absl::StatusOr<Server> ServerCore::create(const ServerOptions& options,
                                          std::unique_ptr<ServerPlatform> platform) {
  Server server(std::make_unique<ServerCore>(std::move(platform)));
  if (absl::Status status = server.core_->open(options); !status.ok()) return status;
  return server;
}

absl::Status ServerCore::open(const ServerOptions& options) {
  constexpr std::size_t kMaxThreads = 4096;
  if (options.threads == 0 || options.threads > kMaxThreads) {
    return absl::InvalidArgumentError(
        concat("threads is ", options.threads, ", but must be from 1 to ", kMaxThreads));
  }
  for (std::size_t index = 0; index < options.threads; ++index) {
    shards_.emplace_back(index, *platform_);
  }
  for (std::size_t number = 0; number <= options.more_addresses.size(); ++number) {
    absl::StatusOr<std::vector<Endpoint>> endpoints = open_endpoints(options, number, *platform_);
    if (!endpoints.ok()) return endpoints.status();
    const Endpoint& first = endpoints->front();
    if (number == 0) address_ = first.address();
    const std::vector<Fact> facts = first.facts();
    const Value& transport = std::ranges::find(facts, "transport", &Fact::name)->value;
    addresses_.push_back(concat(std::get<std::string>(transport), "://", first.address()));
    for (Shard& shard : shards_) shard.add(std::move((*endpoints)[shard.index()]));
  }
  return absl::OkStatus();
}

void ServerCore::destroy(std::unique_ptr<ServerCore>& core) {
  if (core == nullptr) return;
  // The child of a fork has none of the threads, and would wait for them for ever. So the server is
  // leaked.
  if (core->process_ != 0 && core->process_ != getpid()) {
    [[maybe_unused]] const ServerCore* const abandoned = core.release();
    return;
  }
  if (core->platform_->is_inside()) {
    log(LogLevel::kError, "a Server was destroyed on one of its own threads");
    std::abort();
  }
  if (core->state_ != State::kEnded) core->end(Time()).IgnoreError();
  core.reset();
}

void ServerCore::add_set_up(SetUp set_up) {
  if (state_ != State::kCreated) {
    throw UsageError("a Server takes handlers and on_each_thread only before start()");
  }
  set_ups_.push_back(std::move(set_up));
}

absl::Status ServerCore::start() {
  if (state_ != State::kCreated) throw UsageError("a Server can be started only once");
  state_ = State::kStarted;
  process_ = getpid();
  std::vector<PolledThread*> threads;
  threads.reserve(shards_.size());
  for (Shard& shard : shards_) threads.push_back(&shard);
  absl::Status status = platform_->start(threads);
  if (status.ok()) status = try_on_each([this](Shard& shard) { return set_up(shard); });
  if (status.ok()) {
    run_on_each([](Shard& shard) { shard.start_serving(); });
  } else {
    end(Time()).IgnoreError();
  }
  return status;
}

absl::Status ServerCore::set_up(Shard& shard) {
  try {
    shard.offer_builtins([this](Endpoint& endpoint) { return metrics_handler(shards_, endpoint); });
    for (SetUp& function : set_ups_) function(shard);
    return absl::OkStatus();
  } catch (...) {
    return absl::InternalError(concat("setting up server thread ", shard.index(),
                                      " threw: ", describe_exception(std::current_exception())));
  }
}

void ServerCore::run_on_each(absl::FunctionRef<void(Shard&)> step) {
  platform_->run_on_each([&](std::size_t index) { step(shards_[index]); });
}

absl::Status ServerCore::try_on_each(absl::FunctionRef<absl::Status(Shard&)> step) {
  std::vector<absl::Status> results(shards_.size());
  run_on_each([&](Shard& shard) { results[shard.index()] = step(shard); });
  absl::Status status;
  for (const absl::Status& result : results) status.Update(result);
  return status;
}

void ServerCore::wait() {
  if (platform_->is_inside()) throw UsageError("a Server cannot be waited for on its own threads");
  platform_->wait();
}

absl::Status ServerCore::shutdown(Duration grace) {
  if (platform_->is_inside() || WorkerPool::is_worker()) {
    throw UsageError(
        "a Server cannot be shut down from a handler, which it would wait for: call stop() there, "
        "and shutdown() after wait()");
  }
  if (state_ == State::kEnded) return absl::OkStatus();
  const State before = state_.exchange(State::kEnding);
  if (before == State::kEnding) throw UsageError("this Server is already being shut down");
  const Time deadline = after(platform_->now(), grace);
  constexpr Duration kLongestNotice = std::chrono::seconds(1);
  if (before == State::kStarted) drain(std::min(kLongestNotice, grace / 2), deadline);
  return end(deadline);
}

// No thread may stop before all have drained, since a handler on one may call a client of another.
void ServerCore::drain(Duration notice, Time deadline) {
  run_on_each([notice](Shard& shard) { shard.drain(notice); });
  // The threads are polled at intervals, so that they need no extra check while they serve.
  constexpr Duration kLongestPause = std::chrono::milliseconds(10);
  for (Duration pause = std::chrono::microseconds(100);;
       pause = std::min(2 * pause, kLongestPause)) {
    std::atomic<bool> is_drained = true;
    run_on_each([&is_drained](Shard& shard) {
      if (!shard.is_drained()) is_drained = false;
    });
    const Duration left = until(deadline, platform_->now());
    if (is_drained || left == Duration::zero()) return;
    platform_->sleep(std::min(pause, left));
  }
}

absl::Status ServerCore::end(Time deadline) {
  state_ = State::kEnding;
  // Each step finishes on all threads before the next begins, since the last callbacks may use any
  // thread's endpoints.
  const absl::Status status =
      try_on_each([deadline](Shard& shard) { return shard.shut_down(deadline); });
  // Workers may outlast their calls, and may also use any thread's endpoints.
  run_on_each([](Shard& shard) { shard.stop_workers(); });
  run_on_each([](Shard& shard) { shard.close(); });
  // Close the shards whose threads never started.
  for (Shard& shard : shards_) shard.close();
  platform_->join();
  state_ = State::kEnded;
  platform_->stop();
  return status;
}

EndpointStats ServerCore::stats() { return gather_stats(shards_, *platform_); }

}  // namespace rpc::detail
