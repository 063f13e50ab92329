// rpc-kv: an ordered key-value server, its client and its benchmark.
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/command_line.h"
#include "common/process.h"
#include "kv/bench.h"
#include "kv/methods.h"
#include "kv/server.h"
#include "report/environment.h"

namespace apps::kv {
namespace {

struct Arguments {
  rpc::Options options;
  std::vector<int> cpus;
  std::vector<int> worker_cpus;
  std::string server;
  std::string key;
  std::string value;
  std::optional<std::string> to;
  std::uint32_t limit = UINT32_MAX;
  BenchOptions bench;
};

void serve(const Arguments& arguments) {
  const std::vector<int> all_cpus = rpc::bench::allowed_cpus();
  rpc::Endpoint endpoint = value_or_throw(rpc::Endpoint::create(arguments.options));
  // The workers inherit the CPUs of the thread that starts them.
  rpc::bench::pin_this_thread(arguments.worker_cpus);
  serve_store(endpoint);
  const bool must_undo = arguments.cpus.empty() && !arguments.worker_cpus.empty();
  rpc::bench::pin_this_thread(must_undo ? all_cpus : arguments.cpus);
  serve_until_stopped(endpoint);
  // Longer than the default peer timeout, which ends the calls of a client that vanished.
  check(endpoint.shutdown(std::chrono::seconds(10)));
}

struct Client {
  explicit Client(const Arguments& arguments)
      : endpoint(value_or_throw(rpc::Endpoint::create(arguments.options))),
        server(endpoint.connect(arguments.server)) {}

  template <typename Method>
  typename Method::Output call(Method method, const typename Method::Input& input) {
    return value_or_throw(rpc::call_and_wait(server, method, input));
  }

  rpc::Endpoint endpoint;
  rpc::Session server;
};

std::runtime_error missing(const std::string& key) {
  return std::runtime_error("there is no key '" + key + "'");
}

void print_range(const Arguments& arguments) {
  Client client(arguments);
  std::uint32_t left = arguments.limit;
  for (std::optional<std::string> from = arguments.key; from && left > 0;) {
    const ScanResult result = client.call(kScan, {*from, arguments.to, arguments.value, left});
    for (const Entry& entry : result.entries) std::cout << entry.key << '\t' << entry.value << '\n';
    left -= result.entries.size();
    from = result.next;
  }
}

int run(int argc, char** argv) {
  CLI::App app("An in-memory ordered key-value store.", "rpc-kv");
  Arguments args;
  add_setting_flags(app, args.options);
  const auto add_client_command = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("--server", args.server, "The server's host:port")
        ->envname("RPC_KV_SERVER")
        ->required();
    return command;
  };

  CLI::App* server = app.add_subcommand("serve", "Serve on --address until interrupted");
  server->add_option("--cpus", args.cpus, "The CPUs for gets and puts")->delimiter(',');
  server->add_option("--worker_cpus", args.worker_cpus, "The CPUs for scans")->delimiter(',');
  server->callback([&] { serve(args); });

  CLI::App* get = add_client_command("get", "Print a key's value");
  get->add_option("key", args.key)->required();
  get->callback([&] {
    const std::optional<std::string> value = Client(args).call(kGet, args.key);
    if (!value) throw missing(args.key);
    std::cout << *value << '\n';
  });

  CLI::App* put = add_client_command("put", "Set a key's value");
  put->add_option("key", args.key)->required();
  put->add_option("value", args.value)->required();
  put->callback([&] { Client(args).call(kPut, {args.key, args.value}); });

  CLI::App* erase = add_client_command("erase", "Remove a key");
  erase->add_option("key", args.key)->required();
  erase->callback([&] {
    if (!Client(args).call(kErase, args.key)) throw missing(args.key);
  });

  CLI::App* scan = add_client_command("scan", "Print the keys in a range, with their values");
  scan->add_option("from", args.key, "The first key");
  scan->add_option("to", args.to, "The first key after the range");
  scan->add_option("--containing", args.value, "Only values that contain this");
  scan->add_option("--limit", args.limit, "At most this many");
  scan->callback([&] { print_range(args); });

  add_client_command("metrics", "Print the server's metrics for Prometheus")->callback([&] {
    std::cout << Client(args).call(kMetrics, {});
  });

  CLI::App* bench = add_client_command("bench", "Fill the server, and time gets beside scans");
  BenchFlags flags(*bench, args.bench.run);
  flags.add("scan_keys", args.bench.scan_keys, "The keys that each scan covers")
      ->check(CLI::Range(1, 1'000'000'000));
  flags.add("scan_containing", args.bench.scan_containing, "Scans return only such values");
  flags.add("put_interval_us", args.bench.put_interval_us, "The pause between puts")
      ->check(CLI::Range(0, 1'000'000));
  bench->callback([&] {
    flags.record(args.options);
    Client client(args);
    run_bench(client.endpoint, client.server, args.bench);
  });

  return run_command(app, argc, argv);
}

}  // namespace
}  // namespace apps::kv

// NOLINTNEXTLINE(bugprone-exception-escape): only a wrongly declared flag would throw.
int main(int argc, char** argv) { return apps::kv::run(argc, argv); }
