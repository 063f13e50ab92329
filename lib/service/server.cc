#include "librpc/server.h"

#include <memory>
#include <string>
#include <utility>

#include "lib/service/server_core.h"
#include "lib/service/server_machine.h"

namespace rpc {
namespace detail {
namespace {

ServerCore& core_of(const std::unique_ptr<ServerCore>& core) {
  if (core == nullptr) throw UsageError("this Server has been moved from");
  return *core;
}

/// Returns a set-up function that serves the same `handler` on every thread.
ServerCore::SetUp serve_everywhere(decltype(&ServerThread::serve) serve, const MethodInfo& method,
                                   Handler handler, const ServeOptions& options) {
  return [serve, id = method.id, name = std::string(method.name), options,
          shared = handler ? std::make_shared<Handler>(std::move(handler))
                           : nullptr](ServerThread& thread) {
    (thread.*serve)({id, name}, shared != nullptr ? Handler::shared(shared) : Handler(), options);
  };
}

}  // namespace

absl::StatusOr<Server> create_server(const ServerOptions& options,
                                     std::unique_ptr<ServerPlatform> platform) {
  return ServerCore::create(options, std::move(platform));
}

}  // namespace detail

absl::StatusOr<Server> Server::create(const ServerOptions& options) {
  auto platform = detail::make_machine_platform(options);
  if (!platform.ok()) return platform.status();
  return detail::create_server(options, *std::move(platform));
}

Server::Server(std::unique_ptr<detail::ServerCore> core) : core_(std::move(core)) {}

Server::Server(Server&& other) noexcept = default;

Server& Server::operator=(Server&& other) noexcept {
  if (this == &other) return *this;
  detail::ServerCore::destroy(core_);
  core_ = std::move(other.core_);
  return *this;
}

Server::~Server() { detail::ServerCore::destroy(core_); }

void Server::serve(const MethodInfo& method, Handler handler, const ServeOptions& options) {
  on_each_thread(
      detail::serve_everywhere(&ServerThread::serve, method, std::move(handler), options));
}

void Server::serve_on_workers(const MethodInfo& method, Handler handler,
                              const ServeOptions& options) {
  on_each_thread(detail::serve_everywhere(&ServerThread::serve_on_workers, method,
                                          std::move(handler), options));
}

void Server::on_each_thread(absl::AnyInvocable<void(ServerThread&)> set_up) {
  if (!set_up) throw UsageError("on_each_thread needs a function");
  detail::core_of(core_).add_set_up(std::move(set_up));
}

absl::Status Server::start() { return detail::core_of(core_).start(); }

void Server::stop() { detail::core_of(core_).stop(); }

void Server::wait() { detail::core_of(core_).wait(); }

absl::Status Server::shutdown(ClampedDuration grace) {
  return detail::core_of(core_).shutdown(grace);
}

const std::string& Server::address() const { return detail::core_of(core_).address(); }

const std::vector<std::string>& Server::addresses() const {
  return detail::core_of(core_).addresses();
}

EndpointStats Server::stats() const { return detail::core_of(core_).stats(); }

}  // namespace rpc
