// Starts the library's own threads.
#pragma once

#include <absl/cleanup/cleanup.h>

#include <csignal>
#include <thread>
#include <utility>

namespace rpc::detail {

/// Starts a thread that blocks the application's signals. Fault signals and SIGPROF stay unblocked,
/// so that crash handlers and profilers still work. Throws as `std::thread` does.
template <typename Work>
std::thread start_thread(Work work) {
  sigset_t blocked{};
  sigfillset(&blocked);
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF}) {
    sigdelset(&blocked, own);
  }
  sigset_t previous{};
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); };
  return std::thread(std::move(work));
}

}  // namespace rpc::detail
