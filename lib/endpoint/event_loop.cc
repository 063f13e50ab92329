#include "lib/endpoint/event_loop.h"

#include <algorithm>
#include <utility>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/time/arithmetic.h"

namespace rpc::detail {
namespace {

// The peer can work on these while the rest of a burst is handled here. A transport that likes
// large batches pays much for each send. Unpacked messages wait for a full batch.
std::uint32_t messages_worth_sending(const Config& config) {
  if (config.max_frames_per_packet == 1) return config.tx_batch_packets;
  return std::clamp(config.tx_batch_packets / 2, kMaxFramesPerPacket / 2, kMaxFramesPerPacket);
}

}  // namespace

EventLoop::EventLoop(Setup setup)
    : setup_(std::move(setup)),
      transport_(*setup_.transport),
      has_rx_timestamps_(transport_.info().has_rx_timestamps),
      worth_sending_(messages_worth_sending(setup_.config)),
      link_(std::make_shared<LoopLink>(*this, transport_.virtual_clock(),
                                       setup_.config.limits.max_message_bytes,
                                       setup_.max_posted_tasks, std::move(setup_.wake_event))),
      clock_(link_->clock),
      pool_(BufferPool::create(setup_.memory_limit_bytes, setup_.placement, &transport_)),
      drained_at_(clock_.now()),
      engine_(setup_.config, {*this, dispatcher_, sessions_, *pool_}, setup_.key,
              *setup_.default_algorithm),
      sessions_(link_, engine_),
      dispatcher_(engine_.context(), sessions_),
      waiter_(setup_.wait, link_->mailbox.wake_fd(), transport_.wait_fd()) {
  context().now = drained_at_;
}

void EventLoop::close() {
  link_->owner.adopt();
  pool_->owner().adopt();
  is_polling_ = true;
  context().now = clock_.now();
  sessions_.set_listener(nullptr);
  engine_.stop_accepting();
  engine_.abort_all(Cause::kShuttingDown, "this endpoint is being destroyed");
  // One try for each farewell: the peers' timeouts cover what the transport does not take.
  while (has_output() && flush()) {
  }
  link_->mailbox.close();
  run_posted_tasks();
  while (engine_.finish_pass()) {
  }
  link_->owner.disown();
  workers_.reset();
  transport_.quiesce();
}

WorkerPool& EventLoop::workers() {
  if (workers_ == nullptr) workers_ = std::make_unique<WorkerPool>(setup_.workers);
  return *workers_;
}

void EventLoop::check_thread() const {
  if (!link_->owner.is_current()) [[unlikely]] {
    throw UsageError("this Endpoint belongs to another thread: use post(), or adopt() it");
  }
}

void EventLoop::check_may_poll() const {
  check_thread();
  if (is_polling_) [[unlikely]] {
    throw UsageError(
        "an Endpoint cannot be polled or waited for inside its own handler or callback");
  }
}

bool EventLoop::poll(Time linger_until) {
  Context& shared = context();
  is_polling_ = true;
  Time started_at = shared.now = clock_.now();
  if (is_armed_for_sleep_) [[unlikely]] {
    is_armed_for_sleep_ = false;
    link_->mailbox.wake_up();
  }
  bool is_busy = link_->mailbox.has_tasks();
  if (is_busy) [[unlikely]] {
    run_posted_tasks();
    shared.now = clock_.now();
  }
  engine_.run_pacing();
  // Calls made since the last pass should not wait for a receive.
  if (has_output()) is_busy |= flush();
  const Transport::Burst burst = receive(is_busy || has_output() ? Time() : linger_until);
  const Time received_at = shared.now;
  const Time earliest = drained_at_;
  if (burst.drained) drained_at_ = received_at;
  backlogged_passes_ = burst.drained ? 0 : backlogged_passes_ + 1;
  if (!is_busy) started_at = received_at;
  if (!burst.packets.empty()) {
    is_busy = true;
    take_in(burst.packets, earliest);
    shared.now = clock_.now();
    if (has_output()) flush();
    engine_.take_late_ack();
  }
  if (transport_.has_fault()) [[unlikely]] {
    on_transport_fault();
  }
  engine_.run_deadlines();
  // The answer that a timeout waits for may be in the backlog, but a flood must not stop time.
  constexpr std::uint32_t kBacklogPatience = 8;
  if (backlogged_passes_ % kBacklogPatience == 0) {
    // Nor may a slow handler make a peer look late.
    const Time now = std::exchange(shared.now, received_at);
    engine_.run_timers();
    shared.now = now;
  }
  const bool has_run_tasks = task_timers_.run(shared.now, shared.upcalls);
  if (engine_.finish_pass() || has_run_tasks) {
    is_busy = true;
    shared.now = clock_.now();
  }
  if (has_output()) is_busy |= flush();

  ++shared.counters.polls;
  if (is_busy) {
    ++shared.counters.busy_polls;
    shared.counters.busy_ns += (shared.now - started_at).count();
    busy_at_ = shared.now;
  }
  is_polling_ = false;
  return is_busy;
}

// A whole pass takes twice as long as this loop, and a packet waits for half of either.
inline Transport::Burst EventLoop::receive(Time linger_until) {
  Time& now = context().now;
  if (now < linger_until) {
    linger_until = std::min({linger_until, engine_.next_timer(), task_timers_.next_check()});
  }
  while (true) {
    const Transport::Burst burst = transport_.receive(now);
    if (!burst.packets.empty() || !burst.drained || now >= linger_until ||
        link_->mailbox.has_tasks()) {
      return {burst.packets, burst.drained};
    }
    drained_at_ = std::exchange(now, clock_.now());
  }
}

[[gnu::flatten, gnu::noinline]] void EventLoop::take_in(std::span<const RxPacket> packets,
                                                        Time earliest) {
  const Time now = context().now;
  Arrival arrival{.earliest = earliest, .latest = now, .is_alone = packets.size() == 1};
  context().arrived_at = now;
  context().counters.packets_received += packets.size();
  if (packets.size() > 1) engine_.prefetch(packets);
  const auto messages = [&counters = context().counters] {
    return counters.calls_started + counters.requests_handled;
  };
  std::uint64_t flush_at = messages() + worth_sending_;
  for (const RxPacket& packet : packets) {
    if (messages() >= flush_at) [[unlikely]] {
      engine_.take_late_ack();
      context().now = clock_.now();
      flush();
      flush_at = messages() + worth_sending_;
    }
    if (has_rx_timestamps_)
      context().arrived_at = arrival.earliest = now - Duration(packet.waited_ns);
    arrival.congestion_marked = packet.congestion_marked;
    engine_.receive(packet, arrival);
  }
  if (!arrival.is_alone) engine_.take_late_ack();
}

[[gnu::noinline]] bool EventLoop::flush() {
  // A few batches at most, so that a large window does not keep the endpoint from receiving.
  constexpr int kMaxBatches = 4;
  // A `send` that takes longer was a system call or was interrupted, and is not network delay.
  constexpr Duration kPromptSend = std::chrono::microseconds(2);
  Context& shared = context();
  bool has_sent = false;
  for (int batch = 0; batch < kMaxBatches && has_output(); ++batch) {
    const bool has_leftovers = !shared.tx.empty();
    const Time built_at = shared.now;
    engine_.fill_tx_queue();
    const std::span<const TxPacket> packets = shared.tx.unsent();
    if (packets.empty()) break;
    const std::size_t taken = transport_.send(packets, built_at);
    shared.now = clock_.now();
    if (shared.now - built_at > kPromptSend || has_leftovers) engine_.postpone_sent(taken);
    shared.counters.packets_sent += taken;
    if (taken != packets.size()) [[unlikely]] {
      on_transport_full(taken);
      return has_sent || taken != 0;
    }
    shared.counters.bytes_sent += shared.tx.pop_all();
    has_sent = true;
    refusing_since_ = kNever;
  }
  return has_sent;
}

void EventLoop::on_transport_full(std::size_t taken) {
  Context& shared = context();
  shared.counters.bytes_sent += shared.tx.pop(taken);
  ++shared.counters.transport_full;
  refusing_since_ = taken != 0 ? shared.now : std::min(refusing_since_, shared.now);
  // They hold the application's buffers, and keep the sessions from saying that they have ended.
  if (shared.now - refusing_since_ > shared.config.peer_timeout) {
    shared.counters.send_drops += shared.tx.unsent().size();
    shared.tx.pop_all();
  }
}

bool EventLoop::is_transport_stalled() const {
  const Context& shared = engine_.context();
  return refusing_since_ <= shared.now - shared.config.peer_timeout / 2;
}

void EventLoop::run_posted_tasks() {
  link_->mailbox.take_tasks(posted_tasks_);
  for (Mailbox::Task& task : posted_tasks_) context().upcalls.run(task);
  posted_tasks_.clear();
}

void EventLoop::on_transport_fault() {
  const std::string reason = concat("the transport failed: ", transport_.take_fault().message());
  log(LogLevel::kError, reason);
  engine_.abort_all(Cause::kTransportFailed, reason);
}

Duration EventLoop::prepare_to_wait(bool heeds_stop) {
  Context& shared = context();
  const Time now = clock_.now();
  Duration timeout = until(std::min(engine_.next_timer(), task_timers_.next_check()), now);
  if (!shared.tx.empty() && refusing_since_ != kNever) {
    // A transport does not say when it has room again.
    constexpr Duration kSoonest = std::chrono::microseconds(20);
    constexpr Duration kLatest = std::chrono::milliseconds(10);
    timeout = std::min(timeout, std::clamp((now - refusing_since_) / 4, kSoonest, kLatest));
  } else if (has_output()) {
    return Duration::zero();
  }
  if (timeout == Duration::zero() || transport_.has_fault()) return Duration::zero();
  if (std::exchange(is_armed_for_sleep_, true)) link_->mailbox.wake_up();
  if (!link_->mailbox.prepare_to_sleep(heeds_stop)) return Duration::zero();
  return std::min(timeout, transport_.prepare_to_wait(now));
}

bool EventLoop::run(absl::FunctionRef<bool()> done, Duration limit, Interrupts interrupts) {
  const bool is_interruptible = interrupts == Interrupts::kStopAndExceptions;
  busy_at_ = clock_.now();
  const Time deadline = after(busy_at_, limit);
  // It bounds how late `done` and a stop are noticed.
  constexpr Duration kLinger = std::chrono::microseconds(4);
  const bool spins = setup_.wait == WaitMode::kSpin || setup_.spin >= kLinger;
  const bool lingers = spins && clock_.simulated() == nullptr;
  // The first pass does not linger, as the wait may already be over.
  Time linger_until;
  while (true) {
    const bool was_busy = poll(linger_until);
    if (is_interruptible) context().upcalls.rethrow();
    if (done()) return true;
    if (context().now >= deadline || (is_interruptible && link_->mailbox.take_stop())) return false;
    wait(was_busy, deadline, is_interruptible);
    if (lingers) linger_until = std::min(deadline, context().now + kLinger);
  }
}

void EventLoop::wait(bool was_busy, Time deadline, bool heeds_stop) {
  if (VirtualClock* simulated = clock_.simulated()) [[unlikely]] {
    const Duration timeout = was_busy ? Duration::zero() : prepare_to_wait(heeds_stop);
    return simulated->wait_until(std::min(deadline, after(simulated->now(), timeout)));
  }
  if (was_busy || setup_.wait == WaitMode::kSpin || context().now - busy_at_ < setup_.spin) return;
  const Duration timeout = std::min(prepare_to_wait(heeds_stop), until(deadline, context().now));
  if (timeout <= Duration::zero()) return;
  ++context().counters.sleeps;
  waiter_.sleep(context().now, timeout);
}

}  // namespace rpc::detail
