#include "lib/endpoint/event_loop.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "lib/base/log.h"
#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {
namespace {

// Returns how many requests and responses the loop handles before it sends in the middle of a
// burst, so that the peer can work in parallel. Sending early does not pay if it costs a system
// call or if each frame has a datagram of its own, so those cases wait for a full batch.
std::uint32_t flush_threshold(const LinkConfig& config, const TransportInfo& transport) {
  const std::uint32_t batch = std::max(transport.tx_batch_packets, 1U);
  if (config.packing_bytes == 0 || transport.send_is_system_call) return batch;
  return std::clamp(batch, 16U, 32U);
}

absl::StatusOr<Connection*> dial(Setup& setup, Engine& engine, std::string_view address,
                                 const SessionOptions& options) {
  const absl::StatusOr<std::string_view> host_port = setup.strip_scheme(address);
  if (!host_port.ok()) return host_port.status();
  const auto algorithm = setup.check(options);
  if (!algorithm.ok()) {
    return make_status(Cause::kSettingsMismatch, algorithm.status().code(),
                       concat(algorithm.status().message()));
  }
  absl::StatusOr<Connection*> connection =
      engine.connect(*host_port, options.server_name.value_or(setup.server_name_for(*host_port)));
  if (connection.ok())
    (*connection)->link().set_congestion_control(**algorithm, options.rate_limit_gbps);
  return connection;
}

}  // namespace

EventLoop::EventLoop(Setup setup)
    : setup_(std::move(setup)),
      transport_(*setup_.transport),
      has_rx_timestamps_(transport_.info().has_rx_timestamps),
      is_simulated_(transport_.virtual_clock() != nullptr),
      flush_threshold_(flush_threshold(setup_.engine.link, transport_.info())),
      pool_(BufferPool::create(setup_.memory_limit_bytes, setup_.placement, &transport_)),
      handle_(std::make_shared<LoopHandle>(*this, transport_.virtual_clock(),
                                           setup_.engine.call.limits.max_message_bytes,
                                           pool_->account(), std::move(setup_.client_interceptors),
                                           setup_.max_posted_tasks, std::move(setup_.wake_event))),
      drained_at_(handle_->clock.now()),
      engine_(setup_.engine, transport_, handle_->clock, alarm_, *pool_, sessions_),
      sessions_(handle_, engine_),
      dispatcher_(engine_.context(), sessions_, alarm_),
      task_timers_(alarm_),
      drain_(engine_, dispatcher_, task_timers_),
      waiter_(setup_.wait, handle_->mailbox.wake_fd(), transport_.wait_fd()) {
  if (setup_.listens) engine_.multiplexer().acceptor().listen();
}

void EventLoop::adopt() {
  if (is_forked_copy()) take_over_copy();
  handle_->mailbox.claim();
  handle_->owner.adopt([this] { handle_->mailbox.post([] {}); });
  pool_->owner().adopt();
}

void EventLoop::disown() {
  handle_->owner.disown();
  pool_->owner().disown();
}

void EventLoop::take_over_copy() {
  if (!transport_.info().survives_fork) {
    throw UsageError(concat("the transport ", transport_.info().name,
                            " cannot be used after a fork: create the Endpoint in the child"));
  }
  process_ = getpid();
  dispatcher_.scheduler().restart_workers_in_child();
}

void EventLoop::destroy(std::unique_ptr<EventLoop>& loop) {
  if (loop == nullptr) return;
  if (loop->is_forked_copy()) return loop.release()->abandon_copy();
  loop->terminate();
  loop->dispatcher_.scheduler().stop_workers();
  loop->transport_.quiesce();
  loop.reset();
}

// The sessions, the callbacks and the device belong to the parent. The parent's threads do not
// exist here, and one of them may have been modifying the loop at the fork. So the child's copy is
// disabled and leaked.
void EventLoop::abandon_copy() {
  const bool is_whole = handle_->owner.is_current() && !is_polling_;
  handle_->mailbox.close();
  disown();
  // A child that lives on should not keep the parent's port bound.
  if (is_whole && transport_.info().survives_fork) setup_.transport.reset();
}

void EventLoop::on_shutdown(const std::shared_ptr<Mailbox::Task>& task) {
  std::erase_if(shutdown_tasks_, [](const auto& kept) { return kept.expired(); });
  shutdown_tasks_.push_back(task);
}

void EventLoop::begin_shutdown() {
  engine_.begin_shutdown();
  for (const auto& kept : std::exchange(shutdown_tasks_, {})) {
    if (auto task = kept.lock()) context().upcalls.defer([task = std::move(task)] { (*task)(); });
  }
}

void EventLoop::terminate() {
  if (is_forked_copy() || std::exchange(is_terminated_, true)) return;
  adopt();
  is_polling_ = true;
  handle_->simulator_needs_wake = false;
  context().clock.refresh();
  sessions_.set_listener(nullptr);
  begin_shutdown();
  engine_.abort_all(Cause::kShuttingDown, "this endpoint is being destroyed");
  // Each Close is sent once. If the transport does not accept one, that peer times out instead.
  while (has_output() && engine_.flush()) {
  }
  handle_->mailbox.close();
  run_posted_tasks();
  while (engine_.finish_pass()) {
  }
  handle_->owner.disown();
}

Session EventLoop::connect(std::string_view address, const SessionOptions& options) {
  const absl::StatusOr<Connection*> connection = dial(setup_, engine_, address, options);
  handle_->wake_simulator();
  return connection.ok() ? sessions_.add_initiated(**connection, address)
                         : sessions_.add_failed(address, connection.status());
}

TimerId EventLoop::run_after(Duration delay, absl::AnyInvocable<void()> task) {
  const TimerId timer = task_timers_.add(after(context().clock.refresh(), delay), std::move(task));
  handle_->wake_simulator();
  return timer;
}

void run_soon(LoopHandle& loop, Mailbox::Task task) {
  const OwnerThread::Hold hold(loop.owner);
  if (!hold) return loop.mailbox.post(std::move(task));
  loop.loop.context().upcalls.defer(std::move(task));
  loop.wake_simulator();
}

void EventLoop::throw_misuse() const {
  throw UsageError(
      handle_->owner.is_current()
          ? "an Endpoint cannot be polled or waited for inside its own handler or callback"
          : "this Endpoint belongs to another thread: use post(), or adopt() it");
}

[[gnu::flatten, gnu::noinline]] bool EventLoop::poll(Time spin_until) {
  LoopClock& clock = context().clock;
  is_polling_ = true;
  handle_->simulator_needs_wake = false;
  Time started_at = clock.refresh();
  bool is_busy = false;
  if (rarely(is_armed_for_sleep_) || rarely(handle_->mailbox.has_tasks())) is_busy = read_mailbox();
  engine_.multiplexer().run_pacing(clock.now());
  // Calls made since the last pass should not wait for a receive.
  if (has_output()) {
    is_busy |= engine_.flush();
    spin_until = Time();
  }

  Transport::Burst burst = transport_.receive(clock.now());
  if (burst.packets.empty() && clock.now() < spin_until && !is_busy) {
    spin_on_receive(burst, spin_until);
    started_at = clock.now();
  }
  const Time received_at = clock.now();
  if (!burst.packets.empty()) {
    is_busy = true;
    process_packets(burst.packets);
    if (has_output()) engine_.flush();
  }
  if (burst.drained) drained_at_ = received_at;
  if (rarely(alarm_.is_due(clock.now())) || rarely(transport_.has_news())) {
    is_busy |= run_timers(received_at, burst.drained);
  }

  Counters& counters = context().counters;
  ++counters.polls;
  if (is_busy) {
    ++counters.busy_polls;
    counters.busy_ns += (clock.now() - started_at).count();
  }
  handle_->simulator_needs_wake = is_simulated_;
  is_polling_ = false;
  return is_busy;
}

// Polls only the transport. That takes half as long as a full pass, so a packet is noticed sooner.
[[gnu::noinline]] void EventLoop::spin_on_receive(Transport::Burst& burst, Time until) {
  LoopClock& clock = context().clock;
  until = std::min({until, alarm_.time(), engine_.multiplexer().next_pacing()});
  while (burst.packets.empty() && burst.drained && clock.now() < until &&
         !handle_->mailbox.has_tasks() && !transport_.has_news()) {
    drained_at_ = clock.now();
    // Constructed in place, since a wide copy of fields that were just written would cause a
    // store-forwarding stall.
    ::new (&burst) Transport::Burst(transport_.receive(clock.refresh()));
  }
}

[[gnu::flatten, gnu::noinline]] void EventLoop::process_packets(std::span<const RxPacket> packets) {
  const Time now = context().clock.now();
  Arrival arrival{.earliest = drained_at_, .latest = now, .noticed = now};
  context().counters.packets_received += packets.size();
  engine_.prefetch(packets);
  std::uint64_t handled = messages_handled();
  std::uint64_t flush_at = handled + flush_threshold_;
  DeadlineClock& deadline_clock = context().deadline_clock;
  deadline_clock.begin_burst();
  const RxPacket* const end = packets.data() + packets.size();
  for (const RxPacket* packet = packets.data();;) {
    if (has_rx_timestamps_) {
      // The kernel's timestamps follow the wall clock, which may have been set forward meanwhile.
      constexpr Duration kLongestInKernel = std::chrono::milliseconds(10);
      arrival.earliest = arrival.latest =
          std::max(now - Duration(packet->waited_ns), drained_at_ - kLongestInKernel);
    }
    Link* const link = engine_.multiplexer().receive(
        *packet, arrival, Engine::deliver_to(dispatcher_, arrival.latest));
    if (++packet == end) break;
    // Header prediction saves work for each packet, which matters only if packets hold few
    // messages. It is tried if the last one completed at most one.
    if (messages_handled() <= handled + 1 && link != nullptr &&
        engine_.multiplexer().may_predict(*link, *packet)) {
      packet = process_predicted(*link, {packet - 1, end}, arrival, flush_at);
      if (packet == end) break;
    }
    handled = messages_handled();
    if (rarely(handled >= flush_at)) {
      deadline_clock.end_burst();
      engine_.flush();
      deadline_clock.begin_burst();
      flush_at = handled + flush_threshold_;
    }
  }
  deadline_clock.end_burst();
}

// This is a function of its own so that its loop has the CPU's registers to itself.
[[gnu::flatten, gnu::noinline]] const RxPacket* EventLoop::process_predicted(
    Link& link, std::span<const RxPacket> packets, const Arrival& arrival, std::uint64_t flush_at) {
  // Each packet of a run holds at most one message, so this ends the run at the next flush.
  const std::uint64_t until_flush = flush_at - std::min(flush_at, messages_handled());
  packets = packets.first(std::min<std::uint64_t>(packets.size(), until_flush + 1));
  return engine_.multiplexer().receive_predicted(
      link, packets, arrival, Engine::deliver_runs_to(dispatcher_, arrival.latest));
}

// Returns whether the application's code ran, or anything was sent.
[[gnu::noinline]] bool EventLoop::run_timers(Time received_at, bool is_drained) {
  engine_.flush_coalescers(dispatcher_);
  bool is_busy = transport_.take_news() && on_transport_events();
  // Drain the receive queue first: it may hold the response or acknowledgement that a timer waits
  // for, or a request that should run before the queued ones. The delay is bounded, so that a flood
  // cannot starve the timers, and more tightly for deadlines, which the application sees.
  constexpr std::uint32_t kMaxBackloggedPasses = 8;
  constexpr Duration kMaxDeadlineDelay = std::chrono::microseconds(100);
  if (backlogged_since_ <= drained_at_) backlogged_since_ = received_at;
  if (is_drained || received_at - backlogged_since_ >= kMaxDeadlineDelay)
    engine_.run_deadlines(received_at);
  if (is_drained || ++backlogged_passes_ == kMaxBackloggedPasses) {
    backlogged_passes_ = 0;
    engine_.run_timers(received_at);
    // Acknowledgements and refusals should not wait for slow handlers.
    if (has_output()) is_busy |= engine_.flush();
    is_busy |= dispatcher_.scheduler().run_slice();
  }
  is_busy |= task_timers_.run(context().clock.now(), context().upcalls);
  is_busy |= engine_.finish_pass();
  if (is_busy) context().clock.refresh();
  if (has_output()) is_busy |= engine_.flush();
  release_memory(context().clock.now());
  alarm_.reset(std::min({engine_.next_timer(), task_timers_.next_check(), trim_pool_at_,
                         bursts_.next_check(), dispatcher_.scheduler().next_check()}));
  return is_busy;
}

void EventLoop::release_memory(Time now) {
  context().registry.collect();
  if (now >= trim_pool_at_) {
    pool_->trim();
    trim_pool_at_ = kNever;
  }
  if (!pool_->is_trimmed()) trim_pool_at_ = std::min(trim_pool_at_, now + kTrimDelay);
  constexpr std::size_t kHeapBytesPerItem = 1024;
  const std::size_t load = context().calls.pending() + dispatcher_.pending_requests() +
                           engine_.session_count() +
                           handle_->memory->heap_bytes() / kHeapBytesPerItem;
  if (!bursts_.has_passed(load, now)) return;
  context().directory.trim();
  dispatcher_.trim();
  task_timers_.trim();
  posted_tasks_.shrink_to_fit();
  // Otherwise malloc keeps every free page that is below a page in use.
  malloc_trim(0);
}

// Returns whether there were tasks.
[[gnu::noinline]] bool EventLoop::read_mailbox() {
  if (handle_->mailbox.is_inherited()) {
    // A child process that polls thereby adopts the endpoint. `adopt` may throw, and must not leave
    // the loop marked as polling.
    is_polling_ = false;
    adopt();
    is_polling_ = true;
  }
  if (std::exchange(is_armed_for_sleep_, false)) handle_->mailbox.wake_up();
  if (!handle_->mailbox.has_tasks()) return false;
  run_posted_tasks();
  return true;
}

void EventLoop::run_posted_tasks() {
  handle_->mailbox.take_tasks(posted_tasks_);
  for (Mailbox::Task& task : posted_tasks_) context().upcalls.run(task);
  posted_tasks_.clear();
  context().clock.refresh();
}

// Returns whether any direct transfer was waiting.
[[gnu::noinline]] bool EventLoop::on_transport_events() {
  if (transport_.take_departure()) engine_.multiplexer().check_presence_of_peers();
  if (transport_.has_fault()) {
    const std::string reason = concat("the transport failed: ", transport_.take_fault().message());
    log(LogLevel::kError, reason);
    engine_.abort_all(Cause::kTransportFailed, reason);
  }
  return engine_.advance_direct_transfers(dispatcher_);
}

Duration EventLoop::prepare_to_wait(bool wakes_on_stop) {
  const Time now = context().clock.refresh();
  Duration timeout = until(std::min(alarm_.time(), engine_.multiplexer().next_pacing()), now);
  const TxQueue& tx = engine_.multiplexer().context().tx;
  if (!tx.empty() && tx.refusing_since() != kNever) {
    // A transport does not signal when it has room again, so retry with a growing delay.
    constexpr Duration kSoonest = std::chrono::microseconds(20);
    constexpr Duration kLatest = std::chrono::milliseconds(10);
    timeout = std::min(timeout, std::clamp((now - tx.refusing_since()) / 4, kSoonest, kLatest));
  } else if (has_output()) {
    return Duration::zero();
  }
  if (timeout == Duration::zero() || transport_.has_news()) return Duration::zero();
  if (std::exchange(is_armed_for_sleep_, true)) handle_->mailbox.wake_up();
  if (!handle_->mailbox.prepare_to_sleep(wakes_on_stop)) return Duration::zero();
  return std::min(timeout, transport_.prepare_to_wait(now));
}

bool EventLoop::run(absl::FunctionRef<bool()> done, Duration limit, Interrupts interrupts) {
  LoopClock& clock = context().clock;
  const bool is_interruptible = interrupts == Interrupts::kStopAndExceptions;
  busy_at_ = clock.refresh();
  const Time deadline = after(busy_at_, limit);
  // This limit bounds how late `done` and a stop request are noticed.
  constexpr Duration kReceiveSpin = std::chrono::microseconds(4);
  const bool spins = setup_.wait == WaitMode::kSpin || setup_.spin >= kReceiveSpin;
  const bool spins_on_receive = spins && clock.simulated() == nullptr;
  // The first pass does not spin, since `done` may already be true.
  Time spin_until;
  while (true) {
    const bool was_busy = poll(spin_until);
    if (is_interruptible) context().upcalls.rethrow();
    if (done()) return true;
    if (clock.now() >= deadline) return false;
    if (is_interruptible && (handle_->mailbox.take_stop() || handle_->owner.is_wanted())) {
      return false;
    }
    wait(was_busy, deadline, is_interruptible);
    if (spins_on_receive) spin_until = std::min(deadline, clock.now() + kReceiveSpin);
  }
}

void EventLoop::wait(bool was_busy, Time deadline, bool wakes_on_stop) {
  const LoopClock& clock = context().clock;
  if (VirtualClock* simulated = clock.simulated()) [[unlikely]] {
    const Duration timeout = was_busy ? Duration::zero() : prepare_to_wait(wakes_on_stop);
    return simulated->wait_until(std::min(deadline, after(simulated->now(), timeout)));
  }
  if (was_busy) busy_at_ = clock.now();
  if (was_busy || setup_.wait == WaitMode::kSpin || clock.now() - busy_at_ < setup_.spin) return;
  const Duration longest = prepare_to_wait(wakes_on_stop);
  const Duration timeout = std::min(longest, until(deadline, clock.now()));
  if (timeout <= Duration::zero()) return;
  ++context().counters.sleeps;
  waiter_.sleep(clock.now(), timeout);
}

}  // namespace rpc::detail
