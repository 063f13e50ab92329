// What the processes of a run tell each other. None of it travels with the measured traffic.
//
// Process 0's launcher conducts the run. Every launcher starts its measuring processes, the
// members, as children; launchers other than process 0's pass messages between the two.
#pragma once

#include <librpc/settings.h>

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "benchmarks/rpc-bench/load/host.h"
#include "benchmarks/rpc-bench/load/worker.h"
#include "benchmarks/rpc-bench/run/timeline.h"
#include "report/records.h"

namespace rpc::bench {

/// Where one thread runs.
struct Seat {
  int cpu = 0;
  bool is_shared = false;
};

namespace message {

/// A launcher of a host list joins with three of these: process 0's `nonce`, its own request, and
/// process 0's `proofs`. Either of process 0's may be a `refusal`.
struct Greeting {
  int process = 0;
  int processes = 0;
  std::string nonce = {};
  /// That the sender holds a key of `key_file`.
  std::vector<std::string> proofs = {};
  std::string refusal = {};
};

/// A launcher is ready for a run.
struct Hello {
  std::string workload = {};
  SettingTexts shared_settings = {};
  /// Equal for processes that compete for the same CPUs.
  std::string machine = {};
  std::string hostname = {};
  /// Best first.
  std::vector<int> cpus = {};
  /// Why it cannot take part, if it cannot.
  std::string refusal = {};
};

/// The answer.
struct Place {
  SettingTexts shared_settings = {};
  std::vector<Seat> seats = {};
  bool is_one_host = true;
};

/// The first that a member gets.
struct Setup {
  std::string workload = {};
  SettingTexts settings = {};
  int process = 0;
  std::vector<Seat> seats = {};
  /// Where peers find it. The port is its first thread's, or 0.
  std::string address = {};
  bool is_baseline = false;
};

struct Listening {
  int thread_index = 0;
  std::string address = {};
};

struct Connect {
  std::vector<std::string> addresses = {};
};

struct Reached {
  Stage stage = Stage::kListening;
};

struct Start {};

struct Stop {
  Ending ending = Ending::kInOrder;
};

/// Asks for the `ProcessRecord`.
struct Finish {};

struct Failure {
  std::string reason = {};
  /// Whether nothing more will come from that process.
  bool is_gone = false;
};

struct Heartbeat {};

/// The last of a run.
struct End {
  std::vector<std::string> errors = {};
};

}  // namespace message

using Message = std::variant<message::Greeting, message::Hello, message::Place, message::Setup,
                             message::Listening, message::Connect, message::Reached, message::Start,
                             Sample, message::Stop, message::Finish, ProcessRecord,
                             message::Failure, message::Heartbeat, message::End>;

/// One line of JSON, with no line break in it.
std::string encode(const Message& message);

/// Throws `std::exception` if `text` is anything else.
Message decode(std::string_view text);

/// The same, but for one kind only, so that a stranger reaches no other's decoder.
message::Greeting decode_greeting(std::string_view text);

}  // namespace rpc::bench
