#include "librpc/channel.h"

#include <memory>
#include <utility>

#include "lib/base/status.h"
#include "lib/endpoint/registered_memory.h"
#include "lib/memory/access.h"
#include "lib/service/channel_core.h"
#include "lib/service/channel_thread.h"

namespace rpc {
namespace detail {

/// What the copies of one Channel share.
class ChannelHandle {
 public:
  ChannelHandle(std::shared_ptr<ChannelCore> channel, std::shared_ptr<ChannelThread> own_thread)
      : core(std::move(channel)), thread(std::move(own_thread)) {}
  ChannelHandle(const ChannelHandle&) = delete;
  ChannelHandle& operator=(const ChannelHandle&) = delete;
  ~ChannelHandle() {
    core->stop_resolving();
    thread != nullptr ? thread->stop() : core->release();
  }

  const std::shared_ptr<ChannelCore> core;
  /// Null if the channel runs on the application's endpoint.
  const std::shared_ptr<ChannelThread> thread;
};

namespace {

absl::Status no_channel() {
  return make_status(Cause::kSessionClosed, "this Channel is not a handle to any channel");
}

Response wait_on_channel(const std::shared_ptr<ChannelHandle>& handle, const NewCall& call) {
  if (handle == nullptr) return failure(no_channel(), Execution::kNotExecuted);
  return handle->thread != nullptr ? handle->thread->call_and_wait(call)
                                   : wait_for_call(handle->core, call);
}

/// Runs `task` on the endpoint's thread, unless there is no channel.
void inspect(const std::shared_ptr<ChannelHandle>& handle, absl::FunctionRef<void()> task) {
  if (handle == nullptr) return;
  if (handle->thread != nullptr) return handle->thread->visit(task);
  if (!handle->core->shared->owner.is_current()) {
    throw UsageError("this method of Channel needs the endpoint, and its thread");
  }
  task();
}

}  // namespace
}  // namespace detail

absl::StatusOr<Channel> Channel::create(Targets targets, const ChannelOptions& options) {
  Options own = options.endpoint;
  for (const std::string& target : targets.addresses) {
    const std::string_view scheme = detail::SplitAddress(target).scheme;
    if (!scheme.empty()) own.transport = scheme;
  }
  // Ignore LIBRPC_ADDRESS, which is meant for the program's server.
  if (!own.address && !own.settings.contains("address")) own.address = "";
  absl::StatusOr<Endpoint> endpoint = Endpoint::create(own);
  if (!endpoint.ok()) return endpoint.status();
  const auto core = detail::ChannelCore::create(detail::Access::loop(*endpoint)->shared_handle(),
                                                std::move(targets), options);
  if (!core.ok()) return core.status();
  auto thread = std::make_shared<detail::ChannelThread>(*std::move(endpoint), *core);
  if (absl::Status status = thread->start(); !status.ok()) return status;
  Channel channel;
  channel.handle_ = std::make_shared<detail::ChannelHandle>(*core, std::move(thread));
  return channel;
}

absl::StatusOr<Channel> Channel::create(Endpoint& endpoint, Targets targets,
                                        const ChannelOptions& options) {
  const std::unique_ptr<detail::EventLoop>& loop = detail::Access::loop(endpoint);
  if (loop == nullptr) throw UsageError("this Endpoint has been moved from");
  loop->check_thread();
  const auto core = detail::ChannelCore::create(loop->shared_handle(), std::move(targets), options);
  if (!core.ok()) return core.status();
  Channel channel;
  channel.handle_ = std::make_shared<detail::ChannelHandle>(*core, nullptr);
  return channel;
}

// `Channel::call` tries this first, and falls back on `submit`. Its overload for a lambda is in
// librpc/channel.h.
[[gnu::flatten]] detail::StartedCall Channel::start(MethodId method, bool is_idempotent,
                                                    Bytes payload, Duration timeout) const {
  if (detail::rarely(handle_ == nullptr)) return {};
  return handle_->core->start_retained(method, is_idempotent, payload, timeout);
}

absl::StatusOr<CallId> Channel::submit(const MethodInfo& method, Bytes payload, MsgBuf* buffer,
                                       const CallOptions& options, Callback&& on_done) const {
  if (handle_ == nullptr) return detail::no_channel();
  const detail::NewCall call{method, payload, buffer, options};
  if (handle_->thread != nullptr) return handle_->thread->submit(call, std::move(on_done));
  return detail::submit_call(handle_->core, call, std::move(on_done));
}

absl::StatusOr<CallId> Channel::call(const MethodInfo& method, Bytes payload,
                                     const CallOptions& options, Callback&& on_done) const {
  const detail::StartedCall started = start(method.id, method.is_idempotent, payload, options);
  if (started.on_done == nullptr)
    return submit(method, payload, nullptr, options, std::move(on_done));
  std::construct_at(started.on_done, std::move(on_done));
  return started.id;
}

absl::StatusOr<CallId> Channel::call(const MethodInfo& method, MsgBuf&& payload,
                                     const CallOptions& options, Callback&& on_done) const {
  return submit(method, payload.bytes(), &payload, options, std::move(on_done));
}

Response Channel::call_and_wait(const MethodInfo& method, Bytes payload,
                                const CallOptions& options) const {
  return detail::wait_on_channel(handle_, {method, payload, nullptr, options});
}

Response Channel::call_and_wait(const MethodInfo& method, MsgBuf&& payload,
                                const CallOptions& options) const {
  return detail::wait_on_channel(handle_, {method, payload.bytes(), &payload, options});
}

absl::StatusOr<ClientStream> Channel::open_stream(const MethodInfo& method, Bytes payload,
                                                  const CallOptions& options) const {
  if (handle_ == nullptr) return detail::no_channel();
  if (handle_->thread != nullptr) handle_->thread->check_process();
  return detail::open_stream(handle_->core, {method, payload, nullptr, options},
                             handle_->thread.get());
}

absl::StatusOr<RegisteredMemory> Channel::register_memory(Bytes memory) const {
  absl::StatusOr<RegisteredMemory> registered = detail::no_channel();
  detail::inspect(
      handle_, [&] { registered = detail::register_memory(handle_->core->shared->loop, memory); });
  return registered;
}

void Channel::cancel(CallId call) const {
  if (handle_ != nullptr) detail::cancel_call(handle_->core, call);
}

std::vector<ServerStatus> Channel::servers() const {
  std::vector<ServerStatus> servers;
  detail::inspect(handle_, [&] { servers = handle_->core->servers(); });
  return servers;
}

EndpointStats Channel::stats() const {
  EndpointStats stats;
  detail::inspect(handle_, [&] { stats = handle_->core->shared->loop.stats(); });
  return stats;
}

}  // namespace rpc
