// The control messages of a run. They never share a socket with the measured traffic.
//
// A launcher is an rpc-bench that the user or MPI started. It starts the measuring processes, the
// members, as its children. Process 0's launcher coordinates the run, and each other launcher
// relays messages between the coordinator and its own member.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "benchmarks/rpc-bench/load/host.h"

namespace rpc::bench {

/// The handshake by which a launcher joins a host list. Process 0 sends a `nonce`, the launcher
/// sends all but `refusal`, and process 0 answers with its `proofs`. It may refuse at either step.
struct Greeting {
  int process = 0;
  int processes = 0;
  std::string nonce = {};
  /// MACs which show that the sender holds a key of `key_file`.
  std::vector<std::string> proofs = {};
  std::string refusal = {};
};

/// Tells the coordinator that a launcher is ready for a run.
struct Hello {
  std::string workload = {};
  /// The flags that it was given and that apply to the whole run.
  SettingTexts settings = {};
  /// The kernel's boot id, which is the same for processes that compete for CPUs.
  std::string machine = {};
  std::string hostname = {};
  /// The CPUs that it may use, best first.
  std::vector<int> cpus = {};
  /// Why it cannot take part, if it cannot.
  std::string refusal = {};
};

/// The CPU of one thread.
struct Pinning {
  int cpu = 0;
  bool is_shared = false;
};

/// The coordinator's answer to a `Hello`. A launcher completes it and passes it to its member.
struct Setup {
  std::string workload = {};
  /// For a launcher, the flags that all have agreed on. For a member, every value but defaults.
  SettingTexts settings = {};
  int process = 0;
  std::vector<Pinning> threads = {};
  bool is_one_host = true;
  bool is_baseline = false;
  /// Where peers reach the member. The port is that of its first thread, or 0 for any.
  std::string host = {};
  int port = 0;
};

/// One thread has reached `stage`. For `kListening`, it also says where.
struct Reached {
  Stage stage = Stage::kListening;
  int thread_index = 0;
  std::string address = {};
};

struct Failure {
  std::string reason = {};
  /// Whether the process is gone, so that nothing more will come from it.
  bool is_gone = false;
};

/// Shows that a process is alive while it has nothing else to say.
struct Heartbeat {};
inline constexpr Duration kHeartbeatInterval = std::chrono::seconds(1);

/// The coordinator's last message of a run.
struct End {
  std::vector<std::string> errors = {};
};

using Message = std::variant<Greeting, Hello, Setup, Advance, Reached, Sample, ProcessRecord,
                             Failure, Heartbeat, End>;

/// Encodes a message as one line of JSON, with its line break.
std::string encode(const Message& message);

/// Throws `std::exception` if `text` is not a message.
Message decode(std::string_view text);

/// Accepts only a greeting, so that input from an unknown peer reaches no other decoder.
Greeting decode_greeting(std::string_view text);

}  // namespace rpc::bench
