#pragma once

#include <absl/functional/function_ref.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace rpc::test {

/// Runs `body` in a forked child, which must not use Catch2, and gives the child's wait status.
/// That is 0 if `body` returned true. A child that hangs is ended by SIGALRM.
inline int status_of_child(absl::FunctionRef<bool()> body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    for (const int handled_by_catch : {SIGSEGV, SIGABRT}) std::signal(handled_by_catch, SIG_DFL);
    alarm(20);
    [&]() noexcept { _exit(body() ? 0 : 1); }();
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace rpc::test
