// Endpoints on loopback, and threads to run them. Only a test's own thread may use Catch2. Tests
// wait for events, never for a time, and give up after `kPatience`.
#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "librpc/rpc.h"
#include "tests/support/catch.h"

namespace rpc::test::threads {

using namespace std::chrono_literals;

inline constexpr Duration kPatience = 30s;
inline constexpr CallOptions kPatient{.timeout = kPatience};

enum : MethodId { kEcho = 1, kWork, kOther };

/// It serves `kEcho`, and hardly spins, so that a loaded machine runs the other threads.
inline Endpoint make_endpoint(SettingTexts settings = {}) {
  settings.insert({{"address", "udp://127.0.0.1:0"},
                   {"spin_us", "0"},
                   {"hugepages", "off"},
                   {"peer_timeout_ms", "30000"}});
  Endpoint endpoint = must(Endpoint::create({.settings = settings, .read_environment = false}));
  endpoint.serve(kEcho, [](Request request) { request.respond(request.payload()); });
  return endpoint;
}

/// The payload, or else the cause.
inline std::string outcome_of(const Response& response) {
  return std::string(response.ok() ? as_text(response.payload()) : to_string(response.cause()));
}

template <typename Target>
std::string ask(const Target& target, MethodId method, std::string_view text = {}) {
  return outcome_of(target.call_and_wait(method, as_bytes(text), kPatient));
}

/// A latch that a failing test cannot hang on.
class Latch {
 public:
  explicit Latch(int count = 1) : count_(count) {}

  void count_down() {
    const std::lock_guard lock(mutex_);
    if (--count_ <= 0) is_open_.notify_all();
  }

  bool wait() {
    std::unique_lock lock(mutex_);
    return is_open_.wait_for(lock, kPatience, [this] { return count_ <= 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable is_open_;
  int count_;
};

/// Runs an endpoint on a thread of its own, and gives it back when destroyed.
class LoopThread {
 public:
  explicit LoopThread(Endpoint& endpoint)
      : endpoint_(endpoint), thread_([this] {
          endpoint_.adopt();
          adopted_.count_down();
          endpoint_.run();
        }) {
    adopted_.wait();
  }

  ~LoopThread() {
    endpoint_.stop();
    thread_.join();
    endpoint_.adopt();
  }

  std::thread::id id() const { return thread_.get_id(); }

  /// The result of `function`, run on the endpoint's thread.
  template <typename Function>
  auto run(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    const absl::Status posted = endpoint_.post(std::move(task));
    REQUIRE_OK(posted);
    return result.get();
  }

 private:
  Endpoint& endpoint_;
  Latch adopted_;
  std::thread thread_;
};

/// A client that has begun to connect to a server. Nothing runs either yet.
struct Pair {
  explicit Pair(const SettingTexts& settings = {})
      : server(make_endpoint(settings)),
        client(make_endpoint(settings)),
        session(client.connect(server.address())) {}

  Endpoint server;
  Endpoint client;
  Session session;
};

/// Starts a call that must be accepted.
template <typename Target>
std::future<Response> start(const Target& target, MethodId method, std::string_view text = {},
                            const CallOptions& options = kPatient, CallId* id = nullptr) {
  std::promise<Response> promise;
  std::future<Response> future = promise.get_future();
  const CallId call = must(target.call(method, as_bytes(text), options,
                                       [promise = std::move(promise)](Response response) mutable {
                                         promise.set_value(std::move(response));
                                       }));
  if (id != nullptr) *id = call;
  return future;
}

/// Looks again and again, for what no event announces.
template <typename Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

}  // namespace rpc::test::threads
