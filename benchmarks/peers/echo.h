// What the programs that librpc is compared with share: their flags, their two pinned processes,
// their timing, and the line of JSON that they print.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include <librpc/histogram.h>

namespace rpc::peers {

enum class Test : std::uint8_t {
  kLatency,  ///< One message is echoed at a time.
  kRate,     ///< `in_flight` messages are being echoed at all times.
  kBulk,     ///< `bulk_bytes` are copied into one buffer, and one message answers them.
};

struct Job {
  Test test = Test::kLatency;
  std::size_t message_bytes = 32;
  std::size_t in_flight = 64;
  /// How many messages of a rate test share a frame.
  std::size_t messages_per_frame = 1;
  std::size_t bulk_bytes = 8 << 20;
  /// The payload of each frame of a bulk test.
  std::size_t frame_bytes = 1472;
  /// How the client makes its calls, for a program that has several ways.
  std::string client;
  /// For rpc-echo-channel.
  std::string transport = "udp";
};

/// Repeats the client's work through the warm-up and the measured time.
class Meter {
 public:
  Meter(Duration warmup, Duration length) : warmup_(warmup), length_(length) {}

  /// For latency and bulk: `exchange` sends one request and waits for its answer.
  template <typename Exchange>
  void time_each(Exchange exchange) {
    repeat([&](Clock::time_point start) {
      exchange();
      const Clock::time_point end = Clock::now();
      latency_.record(end - start);
      ++completed_;
      return end;
    });
  }

  /// For rates: `pass` sends what it may, and returns how many echoes it has received.
  template <typename Pass>
  void count(Pass pass) {
    repeat([&](Clock::time_point /*start*/) {
      for (int turn = 0; turn < kPassesPerClockRead; ++turn) completed_ += pass();
      return Clock::now();
    });
  }

  double per_second() const {
    return static_cast<double>(completed_) / std::chrono::duration<double>(elapsed_).count();
  }
  const Histogram& latency() const { return latency_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kPassesPerClockRead = 64;

  template <typename Step>
  void repeat(Step step) {
    for (const Duration phase : {warmup_, length_}) {
      completed_ = 0;
      latency_ = {};
      const Clock::time_point start = Clock::now();
      Clock::time_point now = start;
      while (now - start < phase) now = step(now);
      elapsed_ = now - start;
    }
  }

  Duration warmup_;
  Duration length_;
  Duration elapsed_{};
  std::uint64_t completed_ = 0;
  Histogram latency_;
};

/// Tells the client where to find the server, in any terms that the two share.
using Announce = std::function<void(const std::string& address)>;

/// Each side runs in a process of its own, already pinned, and throws if it fails.
struct Echo {
  /// Announces itself once, and then serves until it is killed.
  std::function<void(const Job&, const Announce&)> serve;
  std::function<void(const Job&, const std::string& address, Meter&)> drive;
};

/// The whole of `main`. Returns the exit status.
int run_echo(int argc, char** argv, const Echo& echo);

}  // namespace rpc::peers
