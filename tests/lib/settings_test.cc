#include "librpc/settings.h"

#include <absl/cleanup/cleanup.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <string>

#include "librpc/endpoint.h"
#include "tests/support/captured_log.h"
#include "tests/support/catch.h"
#include "tests/support/settings.h"

namespace rpc::test {
namespace {

constexpr SettingSpec kCountSpec{
    .name = "count", .type = SettingType::kInteger, .default_value = "3", .min = 1, .max = 100};
constexpr SettingSpec kShareSpec{.name = "share", .type = SettingType::kReal, .max = 1};
constexpr SettingSpec kSwitchSpec{.name = "switch", .type = SettingType::kBool};
constexpr SettingSpec kModeSpec{.name = "mode", .choices = "fast|slow"};
constexpr SettingSpec kSizeSpec{.name = "size_bytes", .type = SettingType::kInteger};
constexpr SettingSpec kTimeSpec{.name = "time_ms", .type = SettingType::kInteger};
constexpr SettingSpec kRateSpec{.name = "rate_gbps", .type = SettingType::kReal};

// NOLINTBEGIN(concurrency-mt-unsafe): the test has one thread.
auto set_variable(const char* name, const char* value) {
  setenv(name, value, 1);
  return absl::MakeCleanup([name] { unsetenv(name); });
}
// NOLINTEND(concurrency-mt-unsafe)

std::string error_of(const Options& options) {
  return std::string(Endpoint::create(options).status().message());
}

TEST_CASE("values are read as people type them") {
  CHECK(must(parse_setting(kCountSpec, " 42\r\n")) == Value(std::int64_t{42}));
  CHECK(must(parse_setting(kShareSpec, "1e-3")) == Value(0.001));
  CHECK(must(parse_setting(kSwitchSpec, "ON")) == Value(true));
  CHECK(must(parse_setting(kSwitchSpec, "0")) == Value(false));
  CHECK(must(parse_setting(kModeSpec, "slow")) == Value(std::string("slow")));
  CHECK(must(parse_setting(kShareSpec, to_string(Value(0.1 + 0.2)))) == Value(0.1 + 0.2));
}

TEST_CASE("a number may have a unit, a point or an exponent") {
  const auto [spec, text, number] =
      GENERATE(table<SettingSpec, std::string, std::int64_t>({{kSizeSpec, "256MiB", 256 << 20},
                                                              {kSizeSpec, "1.5 kib", 1536},
                                                              {kSizeSpec, "2Gi", 2LL << 30},
                                                              {kSizeSpec, "7.9MB", 7'900'000},
                                                              {kSizeSpec, "1000000.0", 1'000'000},
                                                              {kSizeSpec, "1e+06", 1'000'000},
                                                              {kTimeSpec, "1.1s", 1100},
                                                              {kTimeSpec, "2000us", 2}}));
  CHECK(must(parse_setting(spec, text)) == Value(number));
  CHECK(must(parse_setting(kRateSpec, "500 Mbit/s")) == Value(0.5));
}

TEST_CASE("a bad value's error names the setting and the value") {
  const auto [spec, text] = GENERATE(table<SettingSpec, std::string>({{kCountSpec, "0"},
                                                                      {kCountSpec, "101"},
                                                                      {kCountSpec, "4x"},
                                                                      {kCountSpec, "2.5"},
                                                                      {kCountSpec, "2.000"},
                                                                      {kCountSpec, "2B"},
                                                                      {kSizeSpec, "64K"},
                                                                      {kSizeSpec, "5s"},
                                                                      {kSizeSpec, "MiB"},
                                                                      {kSizeSpec, "1e30"},
                                                                      {kSizeSpec, "nan "},
                                                                      {kSizeSpec, "0x1B"},
                                                                      {kTimeSpec, "1500us"},
                                                                      {kShareSpec, "nan"},
                                                                      {kShareSpec, "-0.5"},
                                                                      {kSwitchSpec, "maybe"},
                                                                      {kModeSpec, "fas"}}));
  const std::string message(parse_setting(spec, text).status().message());
  CHECK_THAT(message, has_text(spec.name) && has_text(text));
}

TEST_CASE("every declared setting has a distinct name, help and a valid default") {
  std::set<std::string_view> names;
  for (const SettingSpec& spec : setting_specs()) {
    CAPTURE(spec.name);
    CHECK(names.insert(spec.name).second);
    CHECK_FALSE(spec.help.empty());
    if (!spec.default_value.empty()) REQUIRE_OK(parse_setting(spec, spec.default_value));
  }
}

TEST_CASE("the manual names every setting") {
  std::string manual;
  for (const auto& page : std::filesystem::recursive_directory_iterator(RPC_DOCS_DIRECTORY)) {
    if (page.path().extension() != ".md") continue;
    std::ifstream text(page.path());
    manual.append(std::istreambuf_iterator<char>(text), {});
  }
  for (const SettingSpec& spec : setting_specs()) {
    CAPTURE(spec.name);
    CHECK(manual.find('`' + std::string(spec.name) + '`') != std::string::npos);
  }
}

TEST_CASE("code comes before the environment, which comes before the default") {
  const auto slots = set_variable("LIBRPC_SLOTS", "7");
  const auto workers = set_variable("LIBRPC_WORKERS", "9");
  Options options{.address = "udp://127.0.0.1:0", .workers = 2};
  const Endpoint endpoint = must(Endpoint::create(options));
  CHECK(setting_of(endpoint, "workers").value == Value(std::int64_t{2}));
  CHECK(setting_of(endpoint, "workers").source == SettingSource::kCode);
  CHECK(setting_of(endpoint, "slots").value == Value(std::int64_t{7}));
  CHECK(setting_of(endpoint, "slots").source == SettingSource::kEnvironment);
  CHECK(setting_of(endpoint, "packing").source == SettingSource::kDefault);
  CHECK(setting_of(endpoint, "idle_timeout_ms").value == Value(std::int64_t{300'000}));
  CHECK(setting_of(endpoint, "idle_timeout_ms").source == SettingSource::kAutomatic);

  options.read_environment = false;
  CHECK(setting_of(must(Endpoint::create(options)), "slots").source == SettingSource::kDefault);
}

TEST_CASE("a misspelt variable is an error that names the right one") {
  const auto [typed, meant] = GENERATE(
      table<const char*, const char*>({{"LIBRPC_SECURTY", "LIBRPC_SECURITY"},
                                       {"LIBRPC_WIAT", "LIBRPC_WAIT"},
                                       {"LIBRPC_KEYFILE", "LIBRPC_KEY_FILE"},
                                       {"librpc_slots", "LIBRPC_SLOTS"},
                                       {"LIBRPC_PEER_TIMEOUT", "LIBRPC_PEER_TIMEOUT_MS"},
                                       {"LIBRPC_MAX_MESSAGE_SIZE", "LIBRPC_MAX_MESSAGE_BYTES"}}));
  const auto variable = set_variable(typed, "1");
  CHECK_THAT(error_of({.address = "udp://127.0.0.1:0"}),
             has_text(typed) && has_text(std::string(meant) + "?"));
  CHECK(error_of({.address = "udp://127.0.0.1:0", .read_environment = false}).empty());
}

TEST_CASE("a variable that may be another program's is logged once") {
  const CapturedLog log;
  // Kubernetes sets the first for a service named librpc.
  const auto foreign = set_variable("LIBRPC_SERVICE_HOST", "10.0.0.1");
  const auto variant = set_variable("LIBRPC_SWIFT2_BETA", "1");
  const auto declared = set_variable("LIBRPC_COUNT", "1");
  REQUIRE_OK(Settings::load(std::span(&kCountSpec, 1), {}));
  CHECK(error_of({.address = "udp://127.0.0.1:0"}).empty());
  CHECK_THAT(log.text(), has_text("LIBRPC_SERVICE_HOST") && !has_text("LIBRPC_COUNT"));
  CHECK(log.text().find("SERVICE_HOST") == log.text().rfind("SERVICE_HOST"));
}

TEST_CASE("an endpoint that cannot be made says why") {
  const std::string address = "udp://127.0.0.1:0";
  CHECK_THAT(error_of({.address = "pigeon://127.0.0.1:0"}), has_text("pigeon") && has_text("udp"));
  CHECK_THAT(error_of({.address = address, .cc = "reno"}), has_text("reno") && has_text("swift"));
  CHECK_THAT(error_of({.address = address, .settings = {{"slot", "1"}}}),
             has_text("'slot'") && has_text("'slots'"));
  CHECK_THAT(error_of({.address = address, .max_message_bytes = (1 << 30) + 1}),
             has_text("max_message_bytes"));
  CHECK_THAT(error_of({.address = address, .settings = {{"receive_budget_bytes", "1000"}}}),
             has_text("receive_budget_bytes (1000)") && has_text("max_message_bytes"));
  const auto variable = set_variable("LIBRPC_PACKING", "sometimes");
  CHECK_THAT(error_of({.address = address}), has_text("LIBRPC_PACKING"));
}

}  // namespace
}  // namespace rpc::test
