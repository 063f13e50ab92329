// The flags and exit statuses that the apps share. It is all inline, so that CLI11 is compiled once
// for each program.
#pragma once

#include <librpc/options.h>
#include <librpc/version.h>

#include <CLI/CLI.hpp>
#include <concepts>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "apps/common/measurement.h"
#include "report/environment.h"

namespace apps {

/// Gives each of the library's settings a flag, which may stand before or after the command.
inline void add_setting_flags(CLI::App& app, rpc::Options& options) {
  for (const rpc::SettingSpec& spec : rpc::setting_specs()) {
    const std::string name(spec.name);
    const auto store = [&options, name, spec](const std::string& text) {
      const absl::Status status = rpc::parse_setting(spec, text).status();
      if (!status.ok()) throw CLI::ValidationError("--" + std::string(status.message()));
      options.settings[name] = text;
    };
    const bool is_common = name == "address" || name == "transport" || name == "device" ||
                           name == "wait" || name == "workers" || name == "security" ||
                           name == "key_file";
    app.add_option_function<std::string>("--" + name, store, std::string(spec.help))
        ->group(is_common ? "Library settings (docs/options.md lists the rest)" : "");
  }
  app.fallthrough();
}

/// Declares a benchmark's flags, and lists their values for its report.
class BenchFlags {
 public:
  BenchFlags(CLI::App& command, RunOptions& options) : command_(command), options_(options) {
    add("test_ms", options.test_ms, "The measured time; a signal ends it early")
        ->check(CLI::Range(1, 1'000'000'000));
    add("warmup_ms", options.warmup_ms, "The time before it")->check(CLI::Range(0, 1'000'000'000));
    add("keys", options.keys, "How many keys to use")->check(CLI::Range(1, 1'000'000'000));
    add("value_size", options.value_size, "The bytes of each value", "bytes")
        ->check(CLI::Range(kLeastValueBytes, kMaxValueBytes));
    command.add_option("--json", options.json, "Write the report to this file, or - for stdout");
  }

  /// A number is read as the library reads its settings, and `unit` is as in `SettingSpec`.
  template <typename T>
  CLI::Option* add(const std::string& name, T& value, const std::string& help,
                   std::string_view unit = {}) {
    CLI::Option* flag = command_.add_option("--" + name, value, help)->capture_default_str();
    if constexpr (std::same_as<T, std::int64_t>) {
      flag->transform([name, unit](const std::string& text) {
        const absl::StatusOr<rpc::Value> number = rpc::parse_setting(
            {.name = name, .type = rpc::SettingType::kInteger, .unit = unit}, text);
        if (!number.ok()) throw CLI::ValidationError(std::string(number.status().message()));
        return rpc::to_string(*number);
      });
    }
    entries_.emplace_back([name, &value, flag] {
      using rpc::bench::Source;
      return rpc::bench::ConfigEntry{name, value, *flag ? Source::kFlag : Source::kDefault};
    });
    return flag;
  }

  /// Records the flags' values for the report. Call it after parsing.
  void record(const rpc::Options& endpoint) {
    for (const auto& entry : entries_) options_.config.push_back(entry());
    for (const rpc::SettingSpec& spec : rpc::setting_specs()) {
      const auto given = endpoint.settings.find(spec.name);
      // For "auto", the report takes the endpoint's choice.
      if (given == endpoint.settings.end() || given->second == "auto") continue;
      options_.config.push_back(
          {given->first, *rpc::parse_setting(spec, given->second), rpc::bench::Source::kFlag});
    }
  }

 private:
  CLI::App& command_;
  RunOptions& options_;
  std::vector<std::function<rpc::bench::ConfigEntry()>> entries_;
};

/// Runs the chosen command's callback. Returns 2 for wrong usage, and 1 if the command throws.
inline int run_command(CLI::App& app, int argc, char** argv) {
  constexpr int kUsageError = 2;
  rpc::bench::reserve_standard_descriptors();
  app.require_subcommand(1);
  // Otherwise the commands that were not chosen read the environment too, and overwrite a flag.
  for (CLI::App* command : app.get_subcommands({})) command->parse_complete_callback([] {});
  app.set_version_flag("--version", std::string(rpc::version()));
  try {
    app.parse(argc, argv);
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  } catch (const std::exception& error) {
    std::cerr << app.get_name() << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace apps
