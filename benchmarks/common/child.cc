#include "benchmarks/common/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>
#include <utility>

#include "benchmarks/common/checked.h"

namespace rpc::bench {
namespace {

constexpr std::chrono::milliseconds kHangTimeout = std::chrono::seconds(30);

}  // namespace

Child::Child(const std::function<void()>& body, Output output) {
  std::array<int, 2> ends{};
  checked(output == Output::kPipe ? pipe2(ends.data(), O_CLOEXEC)
                                  : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot start a process");
  std::cout.flush();
  const pid_t parent = getpid();
  pid_ = checked(fork(), "fork");
  if (pid_ != 0) {
    close(ends[1]);
    output_ = ends[0];
    return;
  }
  try {
    checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    checked(dup2(ends[1], STDOUT_FILENO), "dup2");
    // The parent may have died before the signal was requested.
    if (getppid() == parent) body();
    std::cout.flush();
    _exit(0);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    _exit(1);
  }
}

Child::Child(const std::vector<std::string>& command)
    : Child(command, checked(memfd_create("errors", MFD_CLOEXEC), "memfd_create")) {}

Child::Child(const std::vector<std::string>& command, int errors)
    : Child([&] {
        checked(dup2(errors, STDERR_FILENO), "dup2");
        execute(command);
      }) {
  name_ = command[0];
  errors_ = errors;
}

Child::~Child() {
  close(output_);
  if (errors_ >= 0) close(errors_);
  wait({});
}

std::optional<std::string> Child::read_line() {
  while (unread_.find('\n') == std::string::npos) {
    pollfd waiter{.fd = output_, .events = POLLIN, .revents = 0};
    if (checked(poll(&waiter, 1, static_cast<int>(kHangTimeout.count())), "poll") == 0) {
      throw std::runtime_error(name_ + " hangs");
    }
    std::array<char, 4096> chunk{};
    const ssize_t length = checked(read(output_, chunk.data(), chunk.size()), "read");
    if (length == 0) {
      return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
    }
    unread_.append(chunk.data(), length);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::string Child::finish() {
  std::string output;
  while (const std::optional<std::string> line = read_line()) output += *line + '\n';
  if (wait(kHangTimeout) == 0) return output;
  std::ostringstream message;
  message << name_ << " failed";
  if (errors_ >= 0) {
    message << ":\n" << std::ifstream("/proc/self/fd/" + std::to_string(errors_)).rdbuf();
  }
  throw std::runtime_error(message.str());
}

int Child::wait(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) return status_.emplace(status);
    if (std::chrono::steady_clock::now() >= deadline) kill(pid_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return *status_;
}

void execute(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  const std::string action = "cannot run " + command[0];
  checked(execvp(words[0], words.data()), action.c_str());
}

}  // namespace rpc::bench
