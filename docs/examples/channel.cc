// The examples of docs/channel.md.
#include <librpc/coroutine.h>
#include <librpc/rpc.h>

#include <chrono>
#include <string>
#include <vector>

namespace channel_guide {

using namespace std::chrono_literals;

inline constexpr rpc::MethodInfo kGet{1, "Get", rpc::kIdempotent};
inline constexpr rpc::MethodInfo kAppend{2, "Append"};

absl::Status get(rpc::Bytes key) {
  auto channel = rpc::Channel::create("store.internal:31850");
  if (!channel.ok()) return channel.status();
  rpc::Response response = channel->call_and_wait(kGet, key, {.timeout = 50ms});
  return response.status();
}

void add_proxy(rpc::Server& server) {
  server.on_each_thread([](rpc::ServerThread& thread) {
    rpc::Channel store = rpc::Channel::create(thread.endpoint(), "store.internal:31850").value();
    thread.serve(kGet, [store](rpc::Request request) -> rpc::Task<> {
      const rpc::CallOptions options{.parent = &request};
      rpc::Response answer = co_await rpc::async_call(store, kGet, request.payload(), options);
      answer.ok() ? request.respond(answer.take_payload()) : request.fail(answer.status());
    });
  });
}

absl::Status resolve(std::vector<std::string> (*cached_members)()) {
  auto channel =
      rpc::Channel::create([=](const rpc::TargetUpdate& update) { update(cached_members()); });
  return channel.status();
}

}  // namespace channel_guide
