#include "benchmarks/rpc-bench/cluster/child.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>

namespace rpc::bench {

const std::filesystem::path& own_program() {
  static const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

Child::Child(const std::vector<std::string>& arguments, int descriptor, int as) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid_ > 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  // These go to a whole process group, and it is the parent that ends the run.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  dup2(descriptor, as);
  fcntl(as, F_SETFD, 0);
  execv(argv.front(), argv.data());
  _exit(127);
}

int Child::end(Duration patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      status_ = status;
      break;
    }
    if (std::chrono::steady_clock::now() >= deadline) kill(pid_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return *status_;
}

MemberLink::MemberLink(const message::Setup& setup) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start a process");
  }
  socket_.emplace(ends[0]);
  const absl::Cleanup close_theirs = [&ends] { close(ends[1]); };
  child_.emplace(std::vector<std::string>{own_program(), "member", std::to_string(setup.process)},
                 ends[1], kDescriptor);
  socket_->send(setup);
}

MemberLink::~MemberLink() {
  // One that has reported is closing its devices.
  if (has_finished_) child_->end(std::chrono::seconds(5));
}

std::optional<Message> MemberLink::receive() {
  try {
    std::optional<Message> message = socket_->receive();
    if (message && std::holds_alternative<ProcessRecord>(*message)) has_finished_ = true;
    return message;
  } catch (const LinkClosed&) {
    const int status = child_->end(std::chrono::seconds(1));
    throw LinkClosed(WIFSIGNALED(status)
                         ? fmt::format("was killed by signal {}", WTERMSIG(status))
                         : fmt::format("exited with status {}", WEXITSTATUS(status)));
  }
}

}  // namespace rpc::bench
