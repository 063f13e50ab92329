// Starts the library's own threads.
#pragma once

#include <absl/cleanup/cleanup.h>

#include <csignal>
#include <thread>
#include <utility>

namespace rpc::detail {

/// Starts a thread that takes none of the application's signals. Throws as `std::thread` does.
template <typename Work>
std::thread start_thread(Work work) {
  sigset_t all{};
  sigset_t previous{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); };
  return std::thread(std::move(work));
}

}  // namespace rpc::detail
