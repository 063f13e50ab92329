// Puts an idle loop to sleep.
#pragma once

#include <cstdint>

#include "lib/base/file_descriptor.h"
#include "librpc/types.h"

namespace rpc::detail {

enum class WaitMode : std::uint8_t { kSpin, kEpoll, kPoll };

class Waiter {
 public:
  /// `transport_fd` may be -1.
  Waiter(WaitMode mode, int wake_fd, int transport_fd)
      : mode_(mode), wake_fd_(wake_fd), transport_fd_(transport_fd) {}

  /// Returns when a descriptor is readable, after `timeout`, or earlier.
  void sleep(Time now, Duration timeout);

  /// Returns an epoll descriptor that is readable when `wake_fd` or `transport_fd` is. Throws
  /// `std::system_error` if it cannot be created.
  int fd();

  /// Must be called before the application waits on `fd`, since a timer left by `sleep` would keep
  /// that descriptor readable.
  void stop_timer();

 private:
  bool open_epoll();
  void sleep_in_poll(Duration timeout) const;
  /// Returns false if a system call failed.
  bool sleep_in_epoll(Time now, Duration timeout);

  WaitMode mode_;
  int wake_fd_;
  int transport_fd_;
  /// Created on first use, since a socket in an epoll set slows down the threads that send to it.
  net::FileDescriptor epoll_;
  /// epoll's own timeout counts whole milliseconds, which is too coarse for pacing.
  net::FileDescriptor timer_;
  Time timer_due_ = kNever;
};

}  // namespace rpc::detail
