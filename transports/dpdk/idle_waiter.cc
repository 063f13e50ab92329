#include "transports/dpdk/idle_waiter.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>

namespace rpc::dpdk {

IdleWaiter::IdleWaiter(const Membership& membership, bool wants_interrupts, Duration max_sleep)
    : vswitch_(membership.network().vswitch()),
      endpoint_(membership.endpoint()),
      max_sleep_(max_sleep),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!watch(endpoint_.backlog.doorbell())) epoll_.reset();
  const std::optional<std::uint16_t> port = membership.network().properties().rx_interrupt_port;
  if (!wants_interrupts || !port) return;
  port_ = *port;
  has_interrupts_ = watch(rte_eth_dev_rx_intr_ctl_q_get_fd(port_, endpoint_.queue));
}

// Edge-triggered, so that nothing need be read from a descriptor that belongs to the driver.
bool IdleWaiter::watch(int descriptor) const {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = descriptor}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

Duration IdleWaiter::arm(Duration idle) {
  // Sleeping for an eighth of the idle time adds at most an eighth to a response's latency.
  constexpr int kIdleShare = 8;
  constexpr Duration kShortestSleep = std::chrono::microseconds(20);
  // With interrupts, the endpoint wakes only to poll the shared queue for ARP and check the link.
  constexpr Duration kSleepOnInterrupt = std::chrono::milliseconds(100);

  disarm();
  armed_ = true;
  if (!endpoint_.backlog.begin_sleep()) return Duration::zero();
  // On a queue with several readers, the first to wake would disable the interrupt for the rest.
  if (has_interrupts_ && (endpoint_.queue != kSharedQueue || !vswitch_.is_shared())) {
    has_interrupts_ = interrupt_armed_ = rte_eth_dev_rx_intr_enable(port_, endpoint_.queue) == 0;
  }
  const bool is_woken = interrupt_armed_ && has_seen_interrupt_;
  const Duration longest = is_woken ? kSleepOnInterrupt : max_sleep_;
  const Duration shortest = is_woken ? max_sleep_ : kShortestSleep;
  return std::min(std::max(idle / kIdleShare, shortest), longest);
}

void IdleWaiter::disarm_slow_path() {
  armed_ = false;
  endpoint_.backlog.end_sleep();
  std::array<epoll_event, 2> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int index = 0; index < count; ++index) {
    if (events[index].data.fd != endpoint_.backlog.doorbell()) has_seen_interrupt_ = true;
  }
  // This comes last, since mlx5 consumes its event here, after which epoll does not report it.
  if (std::exchange(interrupt_armed_, false)) rte_eth_dev_rx_intr_disable(port_, endpoint_.queue);
}

}  // namespace rpc::dpdk
