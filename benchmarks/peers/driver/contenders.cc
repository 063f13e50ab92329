#include "benchmarks/peers/driver/contenders.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "benchmarks/common/child.h"
#include "benchmarks/peers/driver/idle.h"
#include "benchmarks/peers/driver/ucx.h"
#include "benchmarks/peers/echo.h"

namespace rpc::peers {
namespace {

constexpr int kMessageBytes = 32;
constexpr int kLargerMessageBytes = 256;
constexpr int kBlockBytes = 4096;
constexpr int kBulkBytes = 8 << 20;
constexpr int kHugeBytes = 80 << 20;
constexpr int kSmallSharedBytes = 64 << 10;
constexpr int kHugeSharedBytes = 64 << 20;
constexpr int kManySessions = 20'000;
// Long enough that no call misses it, even on a busy machine.
constexpr int kTimeoutMs = 5000;

Sample read_report(const std::string& text) {
  const nlohmann::json results = nlohmann::json::parse(text).at("results");
  Sample sample;
  const auto take = [&](Metric metric, const char* path, double scale) {
    const nlohmann::json value =
        results.value(nlohmann::json::json_pointer(path), nlohmann::json());
    if (value.is_number()) sample[metric] = value.get<double>() * scale;
  };
  take(Metric::kP50Us, "/latency_us/p50", 1);
  take(Metric::kP99Us, "/latency_us/p99", 1);
  take(Metric::kMillionsPerSecond, "/rpcs_per_second", 1e-6);
  take(Metric::kGbps, "/goodput_gbps", 1);
  return sample;
}

Sample run_memcpy(std::size_t bytes, const Conditions& conditions) {
  const std::vector<char> from(bytes, 1);
  std::vector<char> to(bytes);
  // Through a pointer, so that the compiler keeps copies that nothing reads.
  void* (*const volatile copy)(void*, const void*, std::size_t) = std::memcpy;
  Meter meter{std::chrono::milliseconds(conditions.warmup_ms),
              std::chrono::milliseconds(conditions.test_ms)};
  meter.time_each([&] { copy(to.data(), from.data(), bytes); });
  return {{Metric::kGbps, meter.per_second() * static_cast<double>(bytes) * 8e-9}};
}

Contender reporting_command(std::vector<std::string> command, const Conditions& conditions,
                            int stretch = 1) {
  command.insert(command.end(),
                 {"--cpus", absl::StrCat(conditions.cpus[0], ",", conditions.cpus[1]), "--test_ms",
                  absl::StrCat(conditions.test_ms * stretch), "--warmup_ms",
                  absl::StrCat(conditions.warmup_ms * stretch)});
  return {[command = std::move(command)] { return read_report(bench::Child(command).finish()); }};
}

class Roster {
 public:
  explicit Roster(Conditions conditions) : conditions_(std::move(conditions)) {}

  void add_librpc(const std::string& transport) {
    const auto add = [&](const std::string& test, const std::string& flags, int stretch = 1) {
      const char* const security = test.starts_with("sealed") ? "psk" : "none";
      const int timeout_ms = test == "stream" ? 0 : kTimeoutMs;
      add_program(
          absl::StrCat("librpc ", transport, " ", test), "rpc-bench",
          absl::StrCat(flags, " --transport ", transport, " --security ", security,
                       " --timeout_ms ", timeout_ms, " --num_processes 2 --wait spin --json -"),
          stretch);
    };
    const auto each_way = [](int bytes) {
      return absl::StrCat(" --req_size ", bytes, " --resp_size ", bytes);
    };
    const std::string window = "server_rate --window_size 64";
    const std::string rate = window + each_way(kMessageBytes);
    const std::string larger_rate = window + each_way(kLargerMessageBytes);
    const std::string bulk =
        absl::StrCat("large_rpc_tput --concurrency 1 --resp_size ", kMessageBytes, " --req_size ");
    add("latency", "latency" + each_way(kMessageBytes));
    add("rate", rate);
    add("unpacked", rate + " --packing off");
    add("rate_256", larger_rate);
    add("unpacked_256", larger_rate + " --packing off");
    add("rate_4096", window + each_way(kBlockBytes));
    add("beside_idle", absl::StrCat(rate, " --idle_sessions ", kManySessions));
    add("spread", absl::StrCat(rate, " --packing off --sessions ", kManySessions), 3);
    add("stream", absl::StrCat("stream --msg_size ", kMessageBytes));
    add("bulk", absl::StrCat(bulk, kBulkBytes));
    add("sealed_latency", "latency" + each_way(kMessageBytes));
    add("sealed_rate", rate);
    add("sealed_bulk", absl::StrCat(bulk, kBulkBytes));
    // The warm-up must outlast the first touch of each side's buffers.
    add("huge", absl::StrCat(bulk, kHugeBytes, " --max_message_bytes ", kHugeBytes), 10);

    const auto add_client = [&](const std::string& test, const std::string& flags) {
      add_program(absl::StrCat("librpc ", transport, " ", test), "rpc-echo-channel",
                  absl::StrCat(flags, " --transport ", transport));
    };
    add_client("channel_rate", "rate --client channel");
    add_client("session_rate", "rate --client session");
    add_client("blocking_latency", "latency --client blocking");
    for (const char* test : {"latency", "rate"}) {
      add_program(absl::StrCat("librpc ", transport, " proto_", test), "rpc-parcels-librpc",
                  absl::StrCat(test, " --transport ", transport));
    }
    if (transport != "shm") return;
    const std::string shared = "bulk --client shared --bulk_bytes ";
    add_client("shared_small", absl::StrCat(shared, kSmallSharedBytes));
    add_client("shared_huge", absl::StrCat(shared, kHugeSharedBytes));
  }

  /// `who` is "bare udp", for example.
  void add_echo(const std::string& who, const char* program, int frame_bytes) {
    add_program(who + " latency", program, "latency");
    add_program(who + " rate", program, "rate");
    add_program(who + " rate_256", program,
                absl::StrCat("rate --message_bytes ", kLargerMessageBytes));
    add_program(who + " packed", program, "rate --messages_per_frame 32");
    add_program(who + " bulk", program, absl::StrCat("bulk --frame_bytes ", frame_bytes));
  }

  void add_ucx(const std::string& name, const UcxTest& test) {
    contenders[name] = {[test, conditions = conditions_] { return run_ucx(test, conditions); }};
  }

  void add_program(const std::string& name, const char* program, const std::string& flags,
                   int stretch = 1) {
    const std::filesystem::path path = conditions_.programs / program;
    if (!std::filesystem::exists(path)) return;
    std::vector<std::string> command = absl::StrSplit(flags, ' ');
    command.insert(command.begin(), path);
    contenders[name] = reporting_command(std::move(command), conditions_, stretch);
  }

  Contenders contenders;

 private:
  Conditions conditions_;
};

}  // namespace

Contenders standard_contenders(const Conditions& conditions) {
  Roster roster(conditions);
  for (const std::string transport : {"udp", "shm"}) {
    roster.add_librpc(transport);
    roster.contenders["librpc " + transport + " idle"] = {
        [transport] { return run_idle_server(transport); }, false};
  }
  if (std::filesystem::exists(conditions.programs / "rpc-floor-dpdk")) roster.add_librpc("dpdk");
  // The frames are as large as the library's datagrams with default settings.
  roster.add_echo("bare udp", "rpc-floor-udp", 1472);
  roster.add_echo("bare shm", "rpc-floor-shm", 16384);
  roster.add_echo("bare dpdk", "rpc-floor-dpdk", 1472);
  roster.add_echo("gRPC tcp", "rpc-echo-grpc", 1472);
  roster.add_program("gRPC tcp rate_4096", "rpc-echo-grpc",
                     absl::StrCat("rate --message_bytes ", kBlockBytes));
  roster.add_program("bare shm rate_4096", "rpc-floor-shm",
                     absl::StrCat("rate --message_bytes ", kBlockBytes));
  roster.add_program("gRPC tcp blocking", "rpc-echo-grpc", "latency --client blocking");
  roster.add_program("gRPC tls proto_latency", "rpc-parcels-grpc", "latency");
  roster.add_program("gRPC tls proto_rate", "rpc-parcels-grpc", "rate");
  roster.add_ucx("UCX shm latency", {"sm", "tag_lat", kMessageBytes, 2000});
  roster.add_ucx("UCX shm rate", {"sm", "tag_bw", kMessageBytes, 8000});
  roster.add_ucx("UCX shm bulk", {"sm", "tag_bw", kBulkBytes, 1});
  roster.add_ucx("UCX tcp latency", {"tcp", "tag_lat", kMessageBytes, 70});
  roster.add_ucx("UCX tcp rate", {"tcp", "tag_bw", kMessageBytes, 150});
  roster.add_ucx("UCX tcp bulk", {"tcp", "tag_bw", kBulkBytes, 0.5});
  roster.contenders["memcpy bulk"] = {[=] { return run_memcpy(kBulkBytes, conditions); }, false};
  roster.contenders["memcpy huge"] = {[=] { return run_memcpy(kHugeBytes, conditions); }, false};
  return std::move(roster.contenders);
}

Contender shell_contender(const std::string& command, const Conditions& conditions) {
  return reporting_command({"sh", "-c", command, "sh"}, conditions);
}

}  // namespace rpc::peers
