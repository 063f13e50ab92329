// Channels, calls and responses.
#include <memory>
#include <mutex>
#include <string>

#include "lib/c/boundary.h"
#include "lib/c/handles.h"

static_assert(LIBRPC_ROUND_ROBIN == static_cast<int>(rpc::Balancing::kRoundRobin) &&
              LIBRPC_BY_KEY == static_cast<int>(rpc::Balancing::kByKey));

namespace rpc::c {
namespace {

const Channel& channel_of(librpc_channel* channel) { return required(channel, "channel").channel; }

struct Arguments {
  explicit Arguments(const librpc_call& call)
      : method(to_method(call.method)), payload(to_bytes(call.payload, call.size, "payload")) {
    if (call.timeout_ns != 0) options.timeout = Duration(call.timeout_ns);
    if (call.parent != nullptr) options.parent = call.parent->request;
    options.key = as_text(to_bytes(call.key, call.key_size, "key"));
    if (call.body != nullptr) options.body = &call.body->bytes;
    if (call.response_body != nullptr) options.response_body = &to_destination(*call.response_body);
  }

  MethodInfo method;
  Bytes payload;
  CallOptions options;
};

// What a call with a callback needs after the function that started it has returned.
struct CallState {
  // The callback may free the memory of the call's id, so it must not run before that is written.
  void wait_until_started() { const std::lock_guard lock(starting); }

  std::mutex starting;
  // A binding's string may not outlive the function that it is passed to.
  std::string name;
};

// The callback must run even if there is no memory to describe the response.
void complete(librpc_callback on_done, void* context, const Response& response) {
  librpc_response handle;
  librpc_status* const status = guard([&] {
    handle = {.payload = response.payload(), .body = {response.body()}};
    return to_c(response.status(), response.execution());
  });
  on_done(context, status, status == nullptr ? &handle : nullptr);
  librpc_status_free(status);
}

}  // namespace
}  // namespace rpc::c

using rpc::c::channel_of;

librpc_status* librpc_channel_create(const char* targets, const librpc_channel_options* options,
                                     librpc_channel** out) {
  return rpc::c::create(out, [&] {
    const librpc_channel_options given = options != nullptr ? *options : librpc_channel_options();
    rpc::c::required(targets, "targets");
    if (static_cast<unsigned>(given.balancing) > LIBRPC_BY_KEY) {
      throw std::invalid_argument("balancing is not a librpc_balancing");
    }
    if (given.endpoint != nullptr && given.settings != nullptr) {
      throw std::invalid_argument("a channel on an endpoint has that endpoint's settings");
    }
    const rpc::ChannelOptions chosen{.balancing = static_cast<rpc::Balancing>(given.balancing),
                                     .endpoint = rpc::c::to_options(nullptr, given.settings)};
    return given.endpoint != nullptr
               ? rpc::Channel::create(given.endpoint->endpoint, targets, chosen)
               : rpc::Channel::create(targets, chosen);
  });
}

librpc_status* librpc_channel_call(librpc_channel* channel, const librpc_call* call,
                                   librpc_callback on_done, void* context, uint64_t* id) {
  return rpc::c::guard([&] {
    rpc::c::Arguments arguments(rpc::c::required(call, "call"));
    rpc::c::required(on_done, "on_done");
    std::shared_ptr<rpc::c::CallState> state;
    std::unique_lock<std::mutex> starting;
    if (id != nullptr || !arguments.method.name.empty()) {
      state = std::make_shared<rpc::c::CallState>();
      state->name = arguments.method.name;
      arguments.method.name = state->name;
      starting = std::unique_lock(state->starting);
    }
    const absl::StatusOr<rpc::CallId> started =
        channel_of(channel).call(arguments.method, arguments.payload, arguments.options,
                                 [on_done, context, state](const rpc::Response& response) {
                                   if (state != nullptr) state->wait_until_started();
                                   rpc::c::complete(on_done, context, response);
                                 });
    if (id != nullptr) *id = started.value_or(rpc::CallId()).value;
    return started.status();
  });
}

librpc_status* librpc_channel_call_and_wait(librpc_channel* channel, const librpc_call* call,
                                            librpc_response** out) {
  return rpc::c::guard([&] {
    if (out != nullptr) *out = nullptr;
    const rpc::c::Arguments arguments(rpc::c::required(call, "call"));
    rpc::Response response =
        channel_of(channel).call_and_wait(arguments.method, arguments.payload, arguments.options);
    if (response.ok() && out != nullptr) {
      auto handle = std::make_unique<librpc_response>();
      const rpc::Response& kept = handle->owner.emplace(std::move(response));
      handle->payload = kept.payload();
      handle->body.bytes = kept.body();
      *out = handle.release();
      return static_cast<librpc_status*>(nullptr);
    }
    return rpc::c::to_c(response.status(), response.execution());
  });
}

librpc_status* librpc_channel_cancel(librpc_channel* channel, uint64_t id) {
  return rpc::c::guard([&] { channel_of(channel).cancel({id}); });
}

librpc_status* librpc_channel_register_memory(librpc_channel* channel, const void* memory,
                                              size_t size, librpc_memory** out) {
  return rpc::c::create(out, [&] {
    return channel_of(channel).register_memory(rpc::c::to_bytes(memory, size, "memory"));
  });
}

void librpc_channel_free(librpc_channel* channel) { delete channel; }

const void* librpc_response_payload(const librpc_response* response, size_t* size) {
  return rpc::c::from_bytes(response->payload, size);
}

const librpc_body* librpc_response_body(const librpc_response* response) {
  return rpc::c::unless_empty(response->body);
}

void librpc_response_free(librpc_response* response) { delete response; }
