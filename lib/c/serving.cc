// Servers and endpoints, which serve a C handler in the same way.
#include <memory>

#include "lib/c/boundary.h"
#include "lib/c/handles.h"

namespace rpc::c {
namespace {

BodyPlacer to_placer(const librpc_handler& handler) {
  if (handler.place_body == nullptr) return {};
  return [handler](const IncomingBody& incoming) -> absl::StatusOr<Destination> {
    std::size_t size = 0;
    const void* const payload = from_bytes(incoming.header, &size);
    const std::unique_ptr<librpc_body> place(
        handler.place_body(handler.context, payload, size, incoming.size));
    return place != nullptr ? to_destination(*place) : Destination();
  };
}

template <typename Target>
void serve(Target& target, const librpc_method* method, const librpc_handler* given) {
  const MethodInfo info = to_method(required(method, "method"));
  const librpc_handler handler = required(given, "handler");
  required(handler.run, "the handler's run");
  const auto run = [run = handler.run, context = handler.context](Request request) {
    librpc_request handle{.request = &request, .body = {request.body()}};
    run(context, &handle);
  };
  const ServeOptions options{.place_body = to_placer(handler)};
  if (handler.on_workers) {
    target.serve_on_workers(info, run, options);
  } else {
    target.serve(info, run, options);
  }
}

Server& server_of(librpc_server* server) { return required(server, "server").server; }
Endpoint& endpoint_of(librpc_endpoint* endpoint) { return required(endpoint, "endpoint").endpoint; }

}  // namespace
}  // namespace rpc::c

using rpc::c::endpoint_of;
using rpc::c::guard;
using rpc::c::server_of;

librpc_status* librpc_server_create(const char* address, size_t threads,
                                    const char* const* settings, librpc_server** out) {
  return rpc::c::create(out, [&] {
    return rpc::Server::create(
        {.threads = threads, .endpoint = rpc::c::to_options(address, settings)});
  });
}

librpc_status* librpc_server_serve(librpc_server* server, const librpc_method* method,
                                   const librpc_handler* handler) {
  return guard([&] { rpc::c::serve(server_of(server), method, handler); });
}

librpc_status* librpc_server_start(librpc_server* server) {
  return guard([&] { return server_of(server).start(); });
}

const char* librpc_server_address(const librpc_server* server) {
  return server->server.address().c_str();
}

librpc_status* librpc_server_wait(librpc_server* server) {
  return guard([&] { server_of(server).wait(); });
}

void librpc_server_stop(librpc_server* server) { server->server.stop(); }

librpc_status* librpc_server_shutdown(librpc_server* server, int64_t grace_ns) {
  return guard([&] { return server_of(server).shutdown(rpc::Duration(grace_ns)); });
}

void librpc_server_free(librpc_server* server) { delete server; }

librpc_status* librpc_endpoint_create(const char* address, const char* const* settings,
                                      librpc_endpoint** out) {
  return rpc::c::create(
      out, [&] { return rpc::Endpoint::create(rpc::c::to_options(address, settings)); });
}

librpc_status* librpc_endpoint_adopt(librpc_endpoint* endpoint) {
  return guard([&] { endpoint_of(endpoint).adopt(); });
}

librpc_status* librpc_endpoint_serve(librpc_endpoint* endpoint, const librpc_method* method,
                                     const librpc_handler* handler) {
  return guard([&] { rpc::c::serve(endpoint_of(endpoint), method, handler); });
}

const char* librpc_endpoint_address(const librpc_endpoint* endpoint) {
  return endpoint->endpoint.address().c_str();
}

librpc_status* librpc_endpoint_poll(librpc_endpoint* endpoint) {
  return guard([&] { endpoint_of(endpoint).poll(); });
}

librpc_status* librpc_endpoint_fd(librpc_endpoint* endpoint, int* fd) {
  return guard([&] { rpc::c::required(fd, "fd") = endpoint_of(endpoint).fd(); });
}

librpc_status* librpc_endpoint_prepare_to_wait(librpc_endpoint* endpoint, int64_t* timeout_ns) {
  return guard([&] {
    const rpc::Duration limit = endpoint_of(endpoint).prepare_to_wait();
    rpc::c::required(timeout_ns, "timeout_ns") = limit == rpc::Duration::max() ? -1 : limit.count();
  });
}

librpc_status* librpc_endpoint_register_memory(librpc_endpoint* endpoint, const void* memory,
                                               size_t size, librpc_memory** out) {
  return rpc::c::create(out, [&] {
    return endpoint_of(endpoint).register_memory(rpc::c::to_bytes(memory, size, "memory"));
  });
}

librpc_status* librpc_endpoint_shutdown(librpc_endpoint* endpoint, int64_t grace_ns) {
  return guard([&] { return endpoint_of(endpoint).shutdown(rpc::Duration(grace_ns)); });
}

void librpc_endpoint_free(librpc_endpoint* endpoint) { delete endpoint; }
