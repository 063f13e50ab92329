// rpc-call: pings a server, prints its metrics, or makes one call.
#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <librpc/rpc.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "apps/common/command_line.h"
#include "apps/common/process.h"
#include "report/records.h"

namespace apps::call {
namespace {

struct Arguments {
  rpc::Options options;
  std::string address;
  rpc::Duration timeout = std::chrono::seconds(10);
  rpc::Metadata metadata;
  rpc::MethodId method = 0;
  std::string payload;
  std::optional<std::string> file;
};

struct Result {
  rpc::Response response;
  /// The time excludes the handshake.
  rpc::Duration round_trip;
};

std::string read_all(std::FILE* file, const std::string& name, std::size_t most_bytes) {
  std::string bytes;
  std::array<char, 65536> block;
  while (file != nullptr && std::ferror(file) == 0) {
    if (bytes.size() > most_bytes) {
      throw std::runtime_error(
          absl::StrFormat("%s has over %d bytes (--max_message_bytes)", name, most_bytes));
    }
    if (std::feof(file) != 0) return bytes;
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  }
  throw std::system_error(errno, std::generic_category(), "cannot read " + name);
}

std::string read_payload(const std::string& path, const rpc::Endpoint& endpoint) {
  const auto most_bytes = static_cast<std::size_t>(
      rpc::bench::value_of<std::int64_t>(endpoint.settings(), "max_message_bytes").value());
  if (path == "-") return read_all(stdin, "standard input", most_bytes);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  return read_all(file.get(), path, most_bytes);
}

// A channel would wait and retry, and so hide the first failure, which is what the user asks about.
Result call_once(const Arguments& arguments, rpc::MethodId method) {
  rpc::Options options = arguments.options;
  // LIBRPC_ADDRESS may be set for the very server that is being called.
  options.settings.try_emplace("address", "");
  const std::size_t scheme_end = arguments.address.find("://");
  if (scheme_end != std::string::npos) options.transport = arguments.address.substr(0, scheme_end);
  rpc::Endpoint endpoint = value_or_throw(rpc::Endpoint::create(options));
  const std::string payload =
      arguments.file ? read_payload(*arguments.file, endpoint) : arguments.payload;

  const rpc::Time started_at = endpoint.now();
  const rpc::Session server = endpoint.connect(arguments.address);
  endpoint.run_until([&] { return server.state() != rpc::SessionState::kConnecting; },
                     arguments.timeout);
  const rpc::Time sent_at = endpoint.now();
  rpc::Response response = server.call_and_wait(
      method, rpc::as_bytes(payload),
      {.timeout = arguments.timeout - (sent_at - started_at), .metadata = &arguments.metadata});
  return {std::move(response), endpoint.now() - sent_at};
}

void check_response(const rpc::Response& response) {
  if (response.ok()) return;
  throw std::runtime_error(absl::StrFormat(
      "%s: %s (cause: %s, execution: %s)", absl::StatusCodeToString(response.status().code()),
      response.status().message(), std::string(rpc::to_string(response.cause())),
      std::string(rpc::to_string(response.execution()))));
}

void print_response(const Arguments& arguments, rpc::MethodId method) {
  const rpc::Response response = call_once(arguments, method).response;
  check_response(response);
  std::cout << rpc::as_text(response.payload());
}

void ping(const Arguments& arguments) {
  const auto [response, round_trip] = call_once(arguments, rpc::kHealthMethod);
  const bool has_health = response.cause() != rpc::Cause::kUnknownMethod;
  if (has_health) check_response(response);
  std::cout << absl::StrFormat("%s is %s: round trip %.1f us\n", arguments.address,
                               has_health ? "serving" : "alive, but has no health method",
                               std::chrono::duration<double, std::micro>(round_trip).count());
}

void add_call_flags(CLI::App& app, Arguments& arguments) {
  const auto set_timeout = [&arguments](const std::string& text) {
    const absl::StatusOr<rpc::Value> seconds = rpc::parse_setting(
        {.name = "timeout", .type = rpc::SettingType::kReal, .min = 1e-9, .max = 1e9, .unit = "s"},
        text);
    if (!seconds.ok() || absl::ascii_isdigit(text.back())) {
      throw CLI::ValidationError("--timeout",
                                 "it must be a time with a unit, such as 50ms, 2s or 1min");
    }
    arguments.timeout = std::chrono::round<rpc::Duration>(
        std::chrono::duration<double>(std::get<double>(*seconds)));
  };
  const auto set_metadata = [&arguments](const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      const std::size_t equals = entry.find('=');
      if (equals == std::string::npos) throw CLI::ValidationError("--metadata", "write KEY=VALUE");
      arguments.metadata.set(entry.substr(0, equals), entry.substr(equals + 1));
    }
  };
  app.add_option_function<std::string>("--timeout", set_timeout, "How long to wait in all")
      ->default_str("10s");
  app.add_option_function<std::vector<std::string>>("--metadata", set_metadata,
                                                    "KEY=VALUE to send; it may be repeated")
      ->allow_extra_args(false);
}

int run(int argc, char** argv) {
  CLI::App app("Pings a server, prints its metrics, or makes one call.", "rpc-call");
  Arguments args;
  app.add_option("ADDRESS", args.address, "The server's [transport://]host:port")->required();
  add_call_flags(app, args);
  add_setting_flags(app, args.options);

  app.add_subcommand("ping", "Ask for its health, and time the answer")->callback([&] {
    ping(args);
  });
  app.add_subcommand("metrics", "Print its metrics for Prometheus")->callback([&] {
    print_response(args, rpc::kMetricsMethod);
  });

  CLI::App* call = app.add_subcommand("call", "Call a method, and print the response's bytes");
  call->add_option("METHOD", args.method, "Its number")->required();
  CLI::Option* payload = call->add_option("PAYLOAD", args.payload, "The request's bytes");
  call->add_option("--file", args.file, "Read those from this file, or - for stdin")
      ->excludes(payload);
  call->callback([&] { print_response(args, args.method); });

  return run_command(app, argc, argv);
}

}  // namespace
}  // namespace apps::call

// NOLINTNEXTLINE(bugprone-exception-escape): only a wrongly declared flag would throw.
int main(int argc, char** argv) { return apps::call::run(argc, argv); }
