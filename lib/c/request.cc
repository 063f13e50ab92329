#include <memory>

#include "lib/c/boundary.h"
#include "lib/c/handles.h"

namespace rpc::c {
namespace {

template <typename Answer>
librpc_status* answer_with(librpc_request* request, Answer answer) {
  return guard([&] {
    const std::unique_ptr<librpc_request> deferred(required(request, "request").deferred ? request
                                                                                         : nullptr);
    answer(*request->request);
    request->body = {};
  });
}

absl::Status to_error(librpc_code code, const char* message) {
  return {static_cast<absl::StatusCode>(code), message != nullptr ? message : ""};
}

}  // namespace
}  // namespace rpc::c

const void* librpc_request_payload(const librpc_request* request, size_t* size) {
  return rpc::c::from_bytes(request->request->payload(), size);
}

const librpc_body* librpc_request_body(const librpc_request* request) {
  return rpc::c::unless_empty(request->body);
}

bool librpc_request_is_abandoned(const librpc_request* request) {
  return request->request->abandoned();
}

librpc_status* librpc_request_defer(librpc_request* request, librpc_request** out) {
  return rpc::c::guard([&] {
    rpc::c::required(out, "out") = nullptr;
    if (rpc::c::required(request, "request").deferred || !request->request->is_pending()) {
      throw rpc::UsageError("the request has already been answered or deferred");
    }
    auto later = std::make_unique<librpc_request>();
    later->request = &later->deferred.emplace(std::move(*request->request));
    later->body = std::exchange(request->body, {});
    *out = later.release();
  });
}

librpc_status* librpc_request_respond(librpc_request* request, const void* payload, size_t size,
                                      const librpc_body* body) {
  return rpc::c::answer_with(request, [&](rpc::Request& pending) {
    const rpc::Bytes bytes = rpc::c::to_bytes(payload, size, "payload");
    if (body != nullptr) pending.response_body() = body->bytes;
    pending.respond(bytes);
  });
}

librpc_status* librpc_request_fail(librpc_request* request, librpc_code code, const char* message) {
  return rpc::c::answer_with(
      request, [&](rpc::Request& pending) { pending.fail(rpc::c::to_error(code, message)); });
}

librpc_status* librpc_request_reject(librpc_request* request, librpc_code code,
                                     const char* message) {
  return rpc::c::answer_with(
      request, [&](rpc::Request& pending) { pending.reject(rpc::c::to_error(code, message)); });
}
