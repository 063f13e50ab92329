// The examples of docs/api.md.
#include <librpc/coroutine.h>
#include <librpc/prometheus.h>
#include <librpc/rpc.h>
#include <librpc/typed.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace api_guide {

using namespace std::chrono_literals;

enum : rpc::MethodId { kEcho = 1, kLater, kSlow, kProxy, kBackup };

absl::Status start_server() {
  absl::StatusOr<rpc::Endpoint> endpoint = rpc::Endpoint::create(
      {.address = "127.0.0.1:31850", .workers = 8, .settings = {{"spin_us", "50"}}});
  if (!endpoint.ok()) return endpoint.status();
  endpoint->run();
  return endpoint->shutdown(5s);
}

void add_handlers(rpc::Endpoint& endpoint) {
  endpoint.serve(kEcho, [](rpc::Request request) { request.respond(request.payload()); });

  endpoint.serve(kLater, [&endpoint](rpc::Request request) {
    endpoint.run_after(1ms, [request = std::move(request)]() mutable { request.respond(); });
  });

  endpoint.serve_on_workers(kSlow, [](rpc::Request request) {
    const rpc::Response answer =
        request.session().call_and_wait(kEcho, request.payload(), {.parent = &request});
    answer.ok() ? request.respond(answer.payload()) : request.fail(answer.status());
  });
}

void limit_a_method(rpc::Endpoint& endpoint, void (*back_up)(rpc::Request)) {
  endpoint.serve_on_workers(kBackup, back_up, {.max_concurrency = 2});
}

absl::Status make_call(rpc::Endpoint& endpoint) {
  const rpc::Session session = endpoint.connect("127.0.0.1:31850");
  const absl::StatusOr<rpc::CallId> call =
      session.call(kEcho, rpc::as_bytes("ping"), {.timeout = 50ms}, [](rpc::Response response) {
        if (response.ok()) std::cout << rpc::as_text(response.payload()) << '\n';
      });
  return call.status();
}

rpc::Response use_own_memory(const rpc::Session& session, std::span<std::byte> destination) {
  auto table = std::make_shared<std::vector<std::byte>>(8 << 20);
  rpc::MsgBuf request = rpc::MsgBuf::wrap(*table, [keep_alive = table] {});
  return session.call_and_wait(kEcho, std::move(request), {.response_buffer = destination});
}

void run_own_loop(rpc::Endpoint& endpoint, const bool& is_running) {
  pollfd events{.fd = endpoint.fd(), .events = POLLIN, .revents = 0};
  while (is_running) {
    const rpc::Duration limit = std::min<rpc::Duration>(endpoint.prepare_to_wait(), 999ms);
    const timespec timeout{.tv_sec = 0, .tv_nsec = limit.count()};
    ppoll(&events, 1, &timeout, nullptr);
    endpoint.poll();
  }
}

void add_proxy(rpc::Endpoint& endpoint, const rpc::Session& backend) {
  endpoint.serve(kProxy, [backend](rpc::Request request) -> rpc::Task<> {
    const rpc::CallOptions options{.parent = &request};
    rpc::Response answer = co_await rpc::async_call(backend, kEcho, request.payload(), options);
    answer.ok() ? request.respond(answer.take_payload()) : request.fail(answer.status());
  });
}

struct Pair {
  std::int32_t left = 0;
  std::int32_t right = 0;
};
inline constexpr rpc::Method<Pair, std::int64_t> kAdd{10};

std::int64_t use_typed_method(rpc::Endpoint& endpoint, const rpc::Session& session) {
  rpc::serve(endpoint, kAdd, [](Pair pair) { return std::int64_t{pair.left} + pair.right; });
  const rpc::Reply<std::int64_t> sum = rpc::call_and_wait(session, kAdd, {2, 3});
  return sum.value_or(0);
}

struct TextCodec {
  static std::size_t size(const std::string& text) { return text.size(); }
  static void encode(const std::string& text, std::span<std::byte> out) {
    std::ranges::copy(rpc::as_bytes(text), out.begin());
  }
  static bool decode(rpc::Bytes bytes, std::string& text) {
    text = rpc::as_text(bytes);
    return true;
  }
};
inline constexpr rpc::Method<rpc::Empty, std::string, TextCodec> kGetMetrics{11};

void add_metrics(rpc::Endpoint& endpoint) {
  rpc::serve(endpoint, kGetMetrics,
             [&endpoint](rpc::Empty) { return rpc::to_prometheus(endpoint.stats()); });
}

}  // namespace api_guide
