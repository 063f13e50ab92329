#include "librpc/endpoint.h"

#include <unistd.h>

#include <utility>

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/endpoint/event_loop.h"
#include "lib/endpoint/registered_memory.h"
#include "lib/memory/access.h"
#include "lib/security/aes_gcm.h"
#include "librpc/coroutine.h"

namespace rpc {
namespace detail {
namespace {

[[noreturn, gnu::noinline]] void throw_moved_from() {
  throw UsageError("this Endpoint has been moved from");
}

EventLoop& any_thread(const std::unique_ptr<EventLoop>& loop) {
  if (loop == nullptr) throw_moved_from();
  return *loop;
}

EventLoop& own_thread(const std::unique_ptr<EventLoop>& loop) {
  any_thread(loop).check_thread();
  return *loop;
}

EventLoop& outside_poll(const std::unique_ptr<EventLoop>& loop) {
  any_thread(loop).check_may_poll();
  return *loop;
}

/// Returns a handler that runs the server interceptors and then `handler`.
Handler intercept(const Setup& setup, Handler handler) {
  if (!handler || setup.server_interceptors->empty()) return handler;
  return [interceptors = setup.server_interceptors,
          handler = std::move(handler)](Request request) mutable {
    for (const ServerInterceptor& interceptor : *interceptors) {
      interceptor(request);
      if (Access::parts(request).state == nullptr) return;
    }
    forward(request, handler);
  };
}

}  // namespace
}  // namespace detail

absl::StatusOr<Endpoint> Endpoint::create(const Options& options) {
  return create(options, nullptr);
}

absl::StatusOr<Endpoint> Endpoint::create(const Options& options,
                                          std::unique_ptr<Transport> transport) {
  absl::StatusOr<detail::Setup> setup = detail::Setup::make(options, std::move(transport));
  if (!setup.ok()) return setup.status();
  return Endpoint(std::make_unique<detail::EventLoop>(*std::move(setup)));
}

Endpoint::Endpoint(std::unique_ptr<detail::EventLoop> loop) : loop_(std::move(loop)) {}

Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  if (this == &other) return *this;
  detail::EventLoop::destroy(loop_);
  loop_ = std::move(other.loop_);
  return *this;
}

Endpoint::~Endpoint() { detail::EventLoop::destroy(loop_); }

void Endpoint::adopt() { detail::any_thread(loop_).adopt(); }

void Endpoint::serve(const MethodInfo& method, Handler handler, const ServeOptions& options) {
  detail::EventLoop& loop = detail::own_thread(loop_);
  loop.dispatcher().serve(method, detail::intercept(loop.setup(), std::move(handler)),
                          /*on_workers=*/false, options);
  loop.handle().wake_simulator();
}

void Endpoint::serve_on_workers(const MethodInfo& method, Handler handler,
                                const ServeOptions& options) {
  detail::EventLoop& loop = detail::own_thread(loop_);
  if (!handler) return serve(method, std::move(handler), options);
  // In the child of a fork, adopt first. Otherwise a later `adopt` would mistake the new workers
  // for the parent's, and start them again.
  loop.adopt();
  if (!loop.dispatcher().scheduler().start_workers(loop.setup().workers, loop.handle().clock)) {
    return serve(method, std::move(handler), options);
  }
  loop.dispatcher().serve(method, detail::intercept(loop.setup(), std::move(handler)),
                          /*on_workers=*/true, options);
  loop.handle().wake_simulator();
}

void Endpoint::name_method(MethodId method, std::string_view name) {
  detail::own_thread(loop_).context().method_names.set({method, name});
}

Session Endpoint::connect(std::string_view address, const SessionOptions& options) {
  return detail::own_thread(loop_).connect(address, options);
}

void Endpoint::on_session_event(absl::AnyInvocable<void(const SessionEvent&)> listener) {
  detail::own_thread(loop_).sessions().set_listener(std::move(listener));
}

void Endpoint::authorize_sessions(absl::AnyInvocable<bool(const PeerIdentity&)> allows) {
  detail::EventLoop& loop = detail::own_thread(loop_);
  detail::Acceptor& acceptor = loop.engine().multiplexer().acceptor();
  if (!allows) return acceptor.set_authorizer(nullptr);
  acceptor.set_authorizer(std::make_shared<detail::Acceptor::Authorizer>(
      [&upcalls = loop.context().upcalls,
       allows = std::move(allows)](const PeerIdentity& identity) mutable {
        bool is_allowed = false;
        upcalls.run([&] { is_allowed = allows(identity); });
        return is_allowed;
      }));
}

absl::StatusOr<MsgBuf> Endpoint::allocate(std::size_t size) {
  const detail::LoopHandle& handle = detail::any_thread(loop_).handle();
  if (size > handle.max_message_bytes)
    return detail::too_large("buffer", size, handle.max_message_bytes);
  // A buffer for a response may use the memory reserved for responses, since answering is what
  // frees memory. Another thread's purpose is unknown, so it is assumed to be answering.
  using detail::Purpose;
  detail::Block* const block =
      handle.owner.is_current()
          ? loop_->context().pool.allocate(size, loop_->dispatcher().has_unanswered_request()
                                                     ? Purpose::kResponse
                                                     : Purpose::kRequest)
          : handle.memory->allocate_on_heap(size, Purpose::kResponse);
  if (block == nullptr) return detail::pool_exhausted(size, handle.memory->limit_bytes());
  return detail::Access::adopt(block, size);
}

absl::StatusOr<RegisteredMemory> Endpoint::register_memory(Bytes memory) {
  return detail::register_memory(detail::own_thread(loop_), memory);
}

absl::Status Endpoint::post(absl::AnyInvocable<void()> task) {
  return detail::any_thread(loop_).shared_handle()->mailbox.offer([&] { return std::move(task); });
}

absl::AnyInvocable<void()> detail::waker_of(const Endpoint& endpoint) {
  return [loop = any_thread(Access::loop(endpoint)).shared_handle()] {
    loop->owner.is_current() ? loop->wake_simulator() : loop->mailbox.post([] {});
  };
}

void Endpoint::run_after(ClampedDuration delay, absl::AnyInvocable<void()> task, TimerId* id) {
  const TimerId timer = detail::own_thread(loop_).run_after(delay, std::move(task));
  if (id != nullptr) *id = timer;
}

bool Endpoint::cancel_timer(TimerId timer) {
  return detail::own_thread(loop_).task_timers().cancel(timer);
}

[[gnu::flatten]] bool Endpoint::poll() {
  detail::EventLoop& loop = detail::outside_poll(loop_);
  const bool was_busy = loop.poll();
  loop.context().upcalls.rethrow();
  return was_busy;
}

void Endpoint::run() { run_for(Duration::max()); }

void Endpoint::run_for(ClampedDuration limit) {
  run_until([] { return false; }, limit);
}

bool Endpoint::run_until(absl::FunctionRef<bool()> done, ClampedDuration limit) {
  const detail::OwnerThread::Hold hold(detail::any_thread(loop_).handle().owner);
  return detail::outside_poll(loop_).run(done, limit,
                                         detail::EventLoop::Interrupts::kStopAndExceptions);
}

void Endpoint::stop() { detail::any_thread(loop_).shared_handle()->mailbox.request_stop(); }

void Endpoint::drain(ClampedDuration notice) {
  detail::EventLoop& loop = detail::own_thread(loop_);
  loop.drain().start(notice);
  loop.handle().wake_simulator();
}

bool Endpoint::is_draining() const {
  return !detail::own_thread(loop_).engine().multiplexer().acceptor().is_accepting();
}

bool Endpoint::is_drained() const { return detail::own_thread(loop_).drain().is_done(); }

absl::Status Endpoint::shutdown(ClampedDuration grace) {
  const detail::OwnerThread::Hold hold(detail::any_thread(loop_).handle().owner);
  detail::EventLoop& loop = detail::outside_poll(loop_);
  detail::CallContext& context = loop.context();
  // Calls that other threads have already posted count as in progress, so start them first.
  loop.poll();
  const Time deadline = detail::after(loop.context().clock.refresh(), grace);
  const auto run_until = [&](absl::FunctionRef<bool()> done) {
    loop.run(done, detail::until(deadline, loop.context().clock.refresh()),
             detail::EventLoop::Interrupts::kNone);
  };
  loop.begin_shutdown();
  // Close the accepted sessions first. Their handlers may need the initiated sessions for nested
  // calls until every request has been answered.
  if (loop.engine().close_sessions(/*initiated=*/false)) {
    // A closing session accepts no new request, so an idle one need not be checked again.
    detail::ClientSweep answered;
    run_until([&] { return answered.is_done(loop.engine(), detail::has_no_open_requests); });
  }
  // A channel's waiting calls make their last attempt in this pass, which needs its sessions open.
  loop.poll();
  loop.engine().close_sessions(/*initiated=*/true);
  run_until([&] { return loop.engine().session_count() == 0 && !context.upcalls.has_deferred(); });
  const std::size_t left = loop.engine().count_sessions_with_work();
  loop.engine().abort_all(Cause::kShuttingDown, "this endpoint shut down");
  do {
    loop.poll();
  } while (context.upcalls.has_deferred());
  context.upcalls.rethrow();
  if (left == 0) return absl::OkStatus();
  return absl::DeadlineExceededError(
      detail::concat(left, " sessions had not drained by the end of the grace period"));
}

int Endpoint::fd() { return detail::own_thread(loop_).waiter().fd(); }

Duration Endpoint::prepare_to_wait() {
  detail::EventLoop& loop = detail::outside_poll(loop_);
  loop.waiter().stop_timer();
  return loop.prepare_to_wait(false);
}

Time Endpoint::now() const { return detail::any_thread(loop_).handle().clock.now(); }

const std::string& Endpoint::address() const {
  detail::EventLoop& loop = detail::any_thread(loop_);
  loop.engine().multiplexer().acceptor().listen();
  return loop.setup().transport->info().address;
}

std::vector<Setting> Endpoint::settings() const {
  return detail::own_thread(loop_).setup().settings->effective();
}

std::vector<Fact> Endpoint::facts() const {
  detail::EventLoop& loop = detail::own_thread(loop_);
  const TransportInfo& info = loop.setup().transport->info();
  const detail::Engine::Config& config = loop.setup().engine;
  const detail::wire::Limits& limits = config.link.limits;
  const detail::SecurityPolicy& security = config.link.security;
  const std::uint32_t payload =
      detail::wire::max_payload_bytes(limits.max_datagram_bytes, security.trailer_bytes());
  const std::int64_t fragment = detail::wire::fragment_bytes(payload);
  const bool has_hugepages = loop.context().pool.hugepage_bytes() != 0;
  std::vector<Fact> facts = {
      {"transport", info.name},
      {"address", info.address},
      {"link_gbps", info.link_gbps},
      {"ecn", info.has_ecn},
      {"rx_timestamps", info.has_rx_timestamps},
      {"clock", std::string(loop.handle().clock.name())},
      {"security", std::string(security.allows_other_hosts ? detail::to_string(security.mode)
                                                           : "this_host_only")},
      {"wire_version", std::int64_t{detail::wire::kVersion}},
      {"max_datagram_bytes", std::int64_t{limits.max_datagram_bytes}},
      {"window_packets", std::int64_t{limits.window_packets}},
      {"unfragmented_up_to_bytes", std::int64_t{detail::wire::short_message_bytes(payload)}},
      {"fragment_bytes", fragment},
      {"packed_up_to_bytes", std::int64_t{config.link.packing_bytes}},
      {"granted_above_bytes", fragment * detail::wire::unscheduled_fragments(
                                             config.call.limits.unscheduled_bytes, payload)},
      {"msgbuf_page_bytes",
       has_hugepages ? std::int64_t{detail::Region::kUnitBytes} : std::int64_t{getpagesize()}},
  };
  if (security.seals()) {
    facts.push_back({"cipher", detail::concat("AES-128-GCM, by ", *detail::AesGcm::library())});
  }
  for (Fact& fact : loop.setup().transport->facts()) {
    if (std::ranges::count(facts, fact.name, &Fact::name) == 0) facts.push_back(std::move(fact));
  }
  return facts;
}

Counters Endpoint::counters() const { return detail::own_thread(loop_).counters(); }

EndpointStats Endpoint::stats() const { return detail::own_thread(loop_).stats(); }

}  // namespace rpc
