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
        awaits_notice(simulated != nullptr),
        clock(simulated),
        max_message_bytes(message_limit),
        memory(std::move(account)),
        interceptors(std::move(client_interceptors)),
        mailbox(task_limit, std::move(wake_event), simulated) {}

  /// To be called after the application has queued something. Only the simulator needs telling.
  void notice_work() const {
    if (rarely(awaits_notice)) clock.simulated()->request_poll();
  }

  /// Nobody owns it once the endpoint has gone.
  OwnerThread owner;
  /// Only for the owner, and for the mailbox's tasks.
  EventLoop& loop;
  /// Whether the loop is simulated and is between passes. Only for the owner.
  bool awaits_notice;
  const Clock clock;
  const std::size_t max_message_bytes;
  const std::shared_ptr<MemoryAccount> memory;
  const std::vector<ClientInterceptor> interceptors;

  /// Apart from the rest, which the loop reads while other threads write here.
  alignas(64) Mailbox mailbox;
  std::atomic<std::uint64_t> calls_from_other_threads = 0;
  /// Guards each SessionHandle's status.
  ForkSafeMutex status_mutex;
};

}  // namespace rpc::detail
