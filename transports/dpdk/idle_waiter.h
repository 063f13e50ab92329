// Lets an idle endpoint sleep: on its queue's interrupt if it can, and otherwise between polls.
#pragma once

#include <absl/status/statusor.h>

#include "lib/base/file_descriptor.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class IdleWaiter {
 public:
  IdleWaiter(const Membership& membership, bool wants_interrupts, Duration max_sleep);

  /// Readable after an interrupt, or when another endpoint adds to the backlog. -1 on failure.
  int fd() const { return epoll_.get(); }
  bool has_interrupts() const { return has_interrupts_; }
  /// Some PMDs accept interrupts but never raise one, so they are relied on only once one is seen.
  bool has_seen_interrupt() const { return has_seen_interrupt_; }

  /// Arms `fd`, and returns how long an endpoint that has had no traffic for `idle` may sleep.
  /// Frames that arrived earlier raise no interrupt. Needs the read lock.
  Duration arm(Duration idle);

  void disarm() {
    if (armed_) [[unlikely]]
      disarm_slow_path();
  }

 private:
  bool watch(int descriptor) const;
  [[gnu::noinline]] void disarm_slow_path();

  VirtualSwitch& vswitch_;
  LocalEndpoint& endpoint_;
  const Duration max_sleep_;
  net::FileDescriptor epoll_;
  std::uint16_t port_ = 0;
  bool has_interrupts_ = false;
  bool has_seen_interrupt_ = false;
  bool armed_ = false;
  bool interrupt_armed_ = false;
};

}  // namespace rpc::dpdk
