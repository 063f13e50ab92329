// What the tests of rpc-bench share.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <vector>

#include "benchmarks/rpc-bench/run/launch.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"
#include "tests/support/catch.h"

namespace rpc::bench {

using test::has_text;

/// An anonymous file, which can be opened by its path in /proc.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view text) : descriptor_(memfd_create("test", MFD_CLOEXEC)) {
    REQUIRE(write(descriptor_, text.data(), text.size()) == std::ssize(text));
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { close(descriptor_); }

  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

inline Config config_of(std::string_view workload, const SettingTexts& flags = {}) {
  Config config = workload_named(workload).defaults();
  config.set_all(flags, Source::kFlag);
  return config;
}

inline Plan plan_of(std::string_view workload, const SettingTexts& flags = {}) {
  Config config = config_of(workload, flags);
  return make_plan(config);
}

/// A clean run of a few simulated milliseconds.
inline RunRecord simulated(std::string_view workload, SettingTexts flags,
                           const OnSample& on_sample = {}) {
  flags.insert({{"transport", "sim"}, {"test_ms", "2"}, {"warmup_ms", "1"}});
  Config config = config_of(workload, flags);
  RunRecord run = simulate(config, on_sample);
  run.workload = workload;
  run.config = config.entries();
  CAPTURE(run.errors);
  REQUIRE(run.errors.empty());
  return run;
}

/// The codes of the findings, each followed by a space.
inline std::string codes_of(const RunRecord& run) {
  std::string codes;
  for (const Json& finding : find_limits(run)) codes += finding["code"].get<std::string>() + ' ';
  return codes;
}

/// A second of a healthy run between two processes, with round figures.
inline RunRecord example_run() {
  using namespace std::chrono_literals;
  ThreadRecord server{.cpu = 0, .cpu_numa_node = 0, .memory_numa_node = 0};
  server.tally.elapsed = 1s;
  server.tally.counters = {.packets_sent = 1000, .bytes_sent = 125'000, .busy_ns = 100'000'000};
  server.address = "10.0.0.1:31850";
  server.settings = {{"mtu", std::int64_t{1500}, SettingSource::kAutomatic}};
  server.facts = {{"transport", std::string("udp")}, {"numa_node", std::int64_t{0}}};

  ThreadRecord client = server;
  client.cpu = 1;
  client.address = "10.0.0.2:31850";
  client.traffic = "calls";
  client.tally.completed = 1000;
  client.tally.payload_bytes = 64'000;
  client.tally.latency.record(50ns, 990);
  client.tally.latency.record(100ns, 10);
  client.sessions = {{server.address, false, 64'000, {.slots = 8, .cc = "none"}}};

  const std::vector<Fact> host{{"hostname", std::string("example")}};
  const std::vector<Fact> build{{"type", std::string("Release")}};
  return {.workload = "latency",
          .config = {{"req_size", std::int64_t{32}, Source::kFlag},
                     {"think_us", 0.0, Source::kDefault},
                     {"verify", true, Source::kFile},
                     {"cc", std::string("none"), Source::kEnvironment},
                     {"hosts"}},
          .processes = {{0, host, build, 1 << 20, {server}}, {1, host, build, 1 << 20, {client}}}};
}

}  // namespace rpc::bench
