// A child process whose standard output the parent reads.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rpc::bench {

/// The process is killed when this object is destroyed, or when the parent dies.
class Child {
 public:
  /// What its standard output is. The parent can also write to a socket, but a program cannot open
  /// one as /dev/stdout.
  enum class Output : bool { kPipe, kSocket };

  /// Runs `body`, which fails by throwing. If the parent has other threads, `body` may only prepare
  /// descriptors and signals and then call `execute`.
  explicit Child(const std::function<void()>& body, Output output = Output::kPipe);
  /// Runs a program. Its standard error is shown only if it fails.
  explicit Child(const std::vector<std::string>& command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// The next line, or nothing at the end of the output. Throws after half a minute of silence.
  std::optional<std::string> read_line();

  /// Waits for the process to exit, and returns the rest of its output. Throws if it failed.
  std::string finish();

  /// Returns the status from `waitpid`. A process that still runs after `timeout` is killed.
  int wait(std::chrono::milliseconds timeout);

  pid_t pid() const { return pid_; }

  /// The other end of its standard output, if that is a `kSocket`.
  int socket() const { return output_; }

 private:
  Child(const std::vector<std::string>& command, int errors);

  std::string name_ = "a child process";
  pid_t pid_ = 0;
  std::optional<int> status_;
  int output_ = -1;
  /// The file that collects its standard error, or -1 if it shares the parent's.
  int errors_ = -1;
  std::string unread_;
};

/// Replaces this process with a program, which is looked for in PATH. Throws if that fails.
void execute(std::vector<std::string> command);

}  // namespace rpc::bench
