#include "lib/endpoint/waiter.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "lib/time/arithmetic.h"
#include "lib/time/timespec.h"

namespace rpc::detail {
namespace {

bool watch(const net::FileDescriptor& epoll, int fd, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return fd < 0 || epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

}  // namespace

bool Waiter::open_epoll() {
  if (epoll_.get() >= 0) return true;
  net::FileDescriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  net::FileDescriptor timer(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  // The timer is edge-triggered so that it need not be read.
  if (epoll.get() < 0 || timer.get() < 0 || !watch(epoll, wake_fd_, EPOLLIN) ||
      !watch(epoll, transport_fd_, EPOLLIN) || !watch(epoll, timer.get(), EPOLLIN | EPOLLET)) {
    return false;
  }
  epoll_ = std::move(epoll);
  timer_ = std::move(timer);
  return true;
}

int Waiter::fd() {
  if (!open_epoll()) throw std::system_error(errno, std::generic_category(), "librpc: epoll");
  return epoll_.get();
}

void Waiter::stop_timer() {
  if (std::exchange(timer_due_, kNever) == kNever) return;
  const itimerspec off{};
  timerfd_settime(timer_.get(), 0, &off, nullptr);
}

void Waiter::sleep(Time now, Duration timeout) {
  // Fall back to ppoll, so that a process that has run out of descriptors can still wait.
  if (mode_ == WaitMode::kPoll || !open_epoll()) return sleep_in_poll(timeout);
  // Also fall back if a sandbox denies one of the system calls.
  if (!sleep_in_epoll(now, timeout)) mode_ = WaitMode::kPoll;
}

void Waiter::sleep_in_poll(Duration timeout) const {
  std::array<pollfd, 2> fds{{{wake_fd_, POLLIN, 0}, {transport_fd_, POLLIN, 0}}};
  const timespec limit = to_timespec(timeout);
  ppoll(fds.data(), fds.size(), timeout == Duration::max() ? nullptr : &limit, nullptr);
}

bool Waiter::sleep_in_epoll(Time now, Duration timeout) {
  // A timer that fires too early only causes an extra pass, which is cheaper than rearming it. One
  // that is overdue may be far from firing, since the kernel's clock stops during a suspend.
  if (const Time due = after(now, timeout); due < timer_due_ || timer_due_ <= now) {
    const itimerspec setting{.it_interval = {}, .it_value = to_timespec(timeout)};
    if (timerfd_settime(timer_.get(), 0, &setting, nullptr) != 0) return false;
    timer_due_ = due;
  }
  std::array<epoll_event, 3> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
  for (int index = 0; index < count; ++index) {
    if (events[index].data.fd == timer_.get()) timer_due_ = kNever;
  }
  return count >= 0 || errno == EINTR;
}

}  // namespace rpc::detail
