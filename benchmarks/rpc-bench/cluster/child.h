// A process that this one started, and that cannot outlive it.
#pragma once

#include <librpc/types.h>
#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/rpc-bench/cluster/link.h"

namespace rpc::bench {

/// The file of the running program.
const std::filesystem::path& own_program();

class Child {
 public:
  /// Runs `arguments`, with `descriptor` as its descriptor `as`. Its standard output is otherwise
  /// this process's standard error, which keeps `--json -` clean.
  Child(const std::vector<std::string>& arguments, int descriptor, int as);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(Duration::zero()); }

  /// Waits up to `patience`, kills it if need be, and returns the status that `waitpid` gave.
  int end(Duration patience);

 private:
  pid_t pid_;
  std::optional<int> status_;
};

/// `rpc-bench member`, and the link to it.
class MemberLink : public Link {
 public:
  static constexpr int kDescriptor = 3;

  explicit MemberLink(const message::Setup& setup);
  ~MemberLink() override;

  void send(const Message& message) override { socket_->send(message); }
  std::optional<Message> receive() override;
  int fd() const override { return socket_->fd(); }

 private:
  std::optional<SocketLink> socket_;
  std::optional<Child> child_;
  bool has_finished_ = false;
};

}  // namespace rpc::bench
