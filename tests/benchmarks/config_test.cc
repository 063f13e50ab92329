#include <absl/strings/str_replace.h>

#include "benchmarks/rpc-bench/config/config_file.h"
#include "benchmarks/rpc-bench/config/process_list.h"
#include "benchmarks/rpc-bench/errors.h"
#include "report/report.h"
#include "tests/benchmarks/support.h"

namespace rpc::bench {
namespace {

// The same lines as editors and people leave them.
std::vector<std::string> as_typed(const std::string& text) {
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(text, {{from, to}});
  };
  return {text,
          "\xEF\xBB\xBF" + with("\n", "\r\n"),
          with("\n", "\r"),
          with(" ", " \t "),
          with(" ", "\xC2\xA0"),
          "# a comment\n\n" + with("\n", "  # it's another\n\n  "),
          text.substr(0, text.size() - 1)};
}

Config config_from(const std::string& text, std::string_view workload = "latency") {
  return read_config_file(ScratchFile(text).path(), &workload_named(workload));
}

std::vector<ListedProcess> processes_from(const std::string& text) {
  return read_process_list(config_of("latency", {{"process_file", ScratchFile(text).path()}}));
}

Sweep sweep_from(const std::string& text, const SettingTexts& overrides = {}) {
  return read_sweep_file(ScratchFile(text).path(), overrides);
}

RequestSizes sizes_from(const std::string& text) {
  const ScratchFile file(text);
  return plan_of("latency", {{"payload_file", file.path()}}).traffic.front().requests;
}

TEST_CASE("every setting of the library is a flag, and no two flags share a name") {
  for (const Workload& workload : workloads()) {
    const std::vector<ConfigEntry> entries = workload.defaults().entries();
    for (const SettingSpec& spec : setting_specs()) {
      CHECK(std::ranges::count(entries, spec.name, &ConfigEntry::name) == 1);
    }
    for (const ConfigEntry& entry : entries) {
      CHECK(std::ranges::count(entries, entry.name, &ConfigEntry::name) == 1);
    }
  }
}

TEST_CASE("an automatic choice yields to a given value") {
  Config config = config_of("latency", {{"test_ms", "7"}, {"transport", "sim"}});
  make_plan(config);
  CHECK(config.integer("test_ms") == 7);
  CHECK(config.integer("warmup_ms") == 10);
  CHECK_FALSE(config.is_given("warmup_ms"));
}

TEST_CASE("a configuration file reads the same however it was saved") {
  for (const std::string& text :
       as_typed("--req_size 64\nresp_size=128\n--verify\n--cc = none\n--json \"a#b\"\n")) {
    const Config config = config_from(text);
    CHECK(config.integer("req_size") == 64);
    CHECK(config.integer("resp_size") == 128);
    CHECK(config.flag("verify"));
    CHECK(config.text("cc") == "none");
    CHECK(config.text("json") == "a#b");
  }
}

TEST_CASE("a time on the command line replaces a file's count of calls") {
  Config config = config_from("--calls 300\n");
  config.set_all({{"seed", "2"}}, Source::kFlag);
  CHECK_FALSE(make_plan(config).measured);
  config.set_all({{"test_ms", "7"}}, Source::kFlag);
  CHECK(make_plan(config).measured == std::chrono::milliseconds(7));
}

TEST_CASE("a least size makes sizes uniform") {
  CHECK(plan_of("latency", {{"payload_min_size", "5"}}).traffic.front().requests.smallest == 5);
}

TEST_CASE("a wrong line of a configuration file is named") {
  CHECK_THROWS_WITH(config_from("\r\n--req_size 1,000\r\n"), has_text(":2: --req_size must be"));
  CHECK_THROWS_WITH(config_from("--batch_size 3"),
                    has_text(":1: latency has no flag --batch_size"));
  CHECK_THROWS_WITH(config_from("--req_size"), has_text("needs a value"));
  CHECK_THROWS_WITH(config_from("--json a --req_size 5"), has_text("one flag on a line"));
  CHECK_THROWS_WITH(config_from("--json 'a"), has_text("quote"));
  CHECK_THROWS_WITH(config_from(std::string("\xFF\xFE-\0-\0", 6)), has_text("UTF-16"));
  CHECK_THROWS_WITH(config_from("{\"a\":" + std::string(100'000, '[')), has_text("nested"));
}

TEST_CASE("a report is repeated alike after a tool has rewritten its numbers") {
  RunRecord run = example_run();
  run.config[0].value = 1e6;
  run.config[1].value = std::int64_t{0};
  const Config config = config_from(to_json_text(build_report(run)));
  CHECK(config.integer("req_size") == 1'000'000);
  CHECK_FALSE(config.is_given("think_us"));
}

TEST_CASE("a report gives back the flags of its run, but not its automatic choices") {
  const std::string report = to_json_text(build_report(example_run()));
  const Config config = config_from(report);
  CHECK(config.is_given("req_size"));
  CHECK(config.flag("verify"));
  CHECK(config.text("cc") == "none");
  CHECK_FALSE(config.is_given("mtu"));
  CHECK_THROWS_WITH(config_from(report, "server_rate"), has_text("a report of latency"));
}

TEST_CASE("a file of eRPC's is taken as it is, and sizes may have units") {
  Config config = config_from("--numa_0_ports 0\n--numa_1_ports NA\n--req_size 8 KiB\n");
  CHECK(make_plan(config).traffic.front().requests.largest == 8192);
  CHECK(parse_number_list("numa_1_ports", config.text("numa_1_ports")).empty());
  CHECK_THROWS_WITH(config_from("--req_size 8K\n"), has_text("its units are") && has_text("KiB"));
  CHECK_THROWS_WITH(config_from("--window_size 8KiB\n", "server_rate"), has_text("whole number"));
}

TEST_CASE("a process list reads the same however it was saved") {
  for (const std::string& text : as_typed("alpha 31850 1\nfe80::1 31851\n")) {
    const std::vector<ListedProcess> list = processes_from(text);
    REQUIRE(list.size() == 2);
    CHECK(list[0].address.text() == "alpha:31850");
    CHECK(list[0].numa_node == 1);
    CHECK(list[1].address.text() == "[fe80::1]:31851");
    CHECK_FALSE(list[1].numa_node);
  }
  CHECK_THROWS_WITH(processes_from("a 1 0\nb 70000 0\n"), has_text(":2: the port"));
  CHECK_THROWS_WITH(processes_from("a 1 0\na 1 0\n"), has_text(":2: a:1 is listed twice"));
  CHECK_THROWS_WITH(read_process_list(config_of("latency", {{"hosts", "a:1,b"}})),
                    has_text("'b' is not host:port"));
}

TEST_CASE("sizes from a file are drawn by their weights") {
  for (const std::string& text : as_typed("100 3\n7 0\n5000 1\n")) {
    const RequestSizes sizes = sizes_from(text);
    CHECK(sizes.smallest == 100);
    CHECK(sizes.largest == 5000);
    Random random(1);
    int large = 0;
    for (int draw = 0; draw < 10'000; ++draw) large += sizes.draw(random) == 5000 ? 1 : 0;
    CHECK(std::abs(large - 2500) < 150);
  }
  CHECK_THROWS_WITH(sizes_from("10 1\n20 0,5\n"), has_text(":2: the weight must be"));
  CHECK_THROWS_WITH(sizes_from("# nothing\n"), has_text("no size"));
}

TEST_CASE("a sweep is every combination within each block") {
  for (const std::string& text :
       as_typed("repetitions 2\n--transport udp,shm\nworkload latency\n--req_size 1, 2, 3\n"
                "workload small_rpc_tput\n--transport sim\n")) {
    const Sweep sweep = sweep_from(text);
    CHECK(sweep.repetitions == 2);
    REQUIRE(sweep.cells.size() == 7);
    CHECK(sweep.cells[5].label == "latency transport=shm req_size=3");
    CHECK(sweep.cells[6].settings == SettingTexts{{"transport", "sim"}});
    CHECK(sweep_from(text, {{"transport", "udp"}}).cells.size() == 4);
  }
}

TEST_CASE("a switch in a sweep needs no value") {
  CHECK(sweep_from("workload latency\n--verify\n").cells.at(0).settings.at("verify") == "on");
}

TEST_CASE("a wrong sweep is refused before anything runs") {
  CHECK_THROWS_WITH(sweep_from("workload latency\n--req_size 1,500\n"), has_text(":2: --req_size"));
  CHECK_THROWS_WITH(sweep_from("workload latency\n--batch_size 1\n"),
                    has_text(":2: latency has no"));
  CHECK_THROWS_WITH(sweep_from("--batch_size 1\nworkload latency\n"), has_text("--batch_size"));
  CHECK_THROWS_WITH(sweep_from("workload latency\nseed 1\nseed 2\n"),
                    has_text(":3: --seed has two"));
  CHECK_THROWS_WITH(sweep_from("workload latency\n", {{"batch_size", "1"}}),
                    has_text("--batch_size"));
  CHECK_THROWS_WITH(sweep_from("workload ,\nseed 1\n"), has_text(":1: workload needs a value"));
  CHECK_THROWS_WITH(sweep_from("--seed 1\n"), has_text("no line names a workload"));
  CHECK_THROWS_WITH(sweep_from("repetitions 9000\nworkload latency\nseed 1 2\n"),
                    has_text("more than 10000 runs"));
}

}  // namespace
}  // namespace rpc::bench
