// The part of an endpoint that its sessions and requests keep alive.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lib/base/branch.h"
#include "lib/base/fork_safe_mutex.h"
#include "lib/base/thread.h"
#include "lib/endpoint/mailbox.h"
#include "lib/memory/memory_account.h"
#include "lib/time/clock.h"
#include "librpc/interceptor.h"

namespace rpc::detail {

class EventLoop;

struct LoopHandle {
  LoopHandle(EventLoop& event_loop, VirtualClock* simulated, std::size_t message_limit,
             std::shared_ptr<MemoryAccount> account,
             std::vector<ClientInterceptor> client_interceptors, std::size_t task_limit,
             net::FileDescriptor wake_event)
      : loop(event_loop),
        simulator_needs_wake(simulated != nullptr),
        clock(simulated),
        max_message_bytes(message_limit),
        memory(std::move(account)),
        interceptors(std::move(client_interceptors)),
        mailbox(task_limit, std::move(wake_event), simulated) {}

  /// Must be called after the application has queued work, since the simulator polls an endpoint
  /// only on request. It does nothing outside a simulation.
  void wake_simulator() const {
    if (rarely(simulator_needs_wake)) clock.simulated()->request_poll();
  }

  /// No thread is the owner once the endpoint has been destroyed.
  OwnerThread owner;
  /// Only the owning thread and the mailbox's tasks may use the loop.
  EventLoop& loop;
  /// Whether the loop is simulated and is between passes. Only the owning thread may use this.
  bool simulator_needs_wake;
  const Clock clock;
  const std::size_t max_message_bytes;
  const std::shared_ptr<MemoryAccount> memory;
  const std::vector<ClientInterceptor> interceptors;

  /// Starts a new cache line, since other threads write here while the loop reads the fields above.
  alignas(64) Mailbox mailbox;
  std::atomic<std::uint64_t> calls_from_other_threads = 0;
  /// Guards each SessionHandle's status.
  ForkSafeMutex status_mutex;
};

}  // namespace rpc::detail
