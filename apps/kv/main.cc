// rpc-kv: an ordered key-value server, its client and its benchmark.
#include <librpc/rpc.h>

#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "apps/common/command_line.h"
#include "apps/common/process.h"
#include "apps/kv/bench.h"
#include "apps/kv/methods.h"
#include "apps/kv/server.h"
#include "report/environment.h"

namespace apps::kv {
namespace {

struct Arguments {
  /// Servers share no data, so a client stays with one. `serve` takes its settings from here too.
  rpc::ChannelOptions channel = {.balancing = rpc::Balancing::kFirstAvailable};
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
  rpc::Server server = value_or_throw(rpc::Server::create(
      {.worker_cpus = arguments.worker_cpus, .endpoint = arguments.channel.endpoint}));
  serve_store(server);
  // `ServerOptions::cpus` would give the thread only the first of them.
  server.on_each_thread([&](rpc::ServerThread&) { rpc::bench::pin_this_thread(arguments.cpus); });
  check(server.start());
  wait_until_stopped(server);
  // This is longer than the default peer timeout, which ends the calls of a client that vanished.
  check(server.shutdown(std::chrono::seconds(10)));
}

rpc::Channel connect(const Arguments& arguments) {
  return value_or_throw(rpc::Channel::create(arguments.server, arguments.channel));
}

std::runtime_error missing(const std::string& key) {
  return std::runtime_error("there is no key '" + key + "'");
}

// A stream may end early, because its server is lost or will not wait for a slow reader. The next
// one then starts after the last key that was printed.
void print_range(const Arguments& arguments) {
  const rpc::Channel server = connect(arguments);
  std::string from = arguments.key;
  std::optional<std::uint32_t> store_id;
  for (std::uint32_t left = arguments.limit; left > 0;) {
    const auto stream = value_or_throw(
        rpc::open_stream(server, kScan, {from, arguments.to, arguments.value, left}));
    const std::uint32_t asked = left;
    for (; const std::optional<Entry> entry = stream.read_and_wait(); --left) {
      std::cout << entry->key << '\t' << entry->value << '\n';
      from.assign(entry->key).push_back('\0');
    }
    const rpc::Reply<ScanEnd> end = stream.finish_and_wait();
    // The channel has already retried a stream that brought nothing.
    if (left == asked) check(end.status());
    if (!end.ok() || end->store_id != store_id.value_or(end->store_id)) {
      std::cerr << "rpc-kv: a server was lost during the scan, so the rest may come from another\n";
    }
    if (end.ok() && end->is_complete) return;
    store_id = end.ok() ? std::optional(end->store_id) : std::nullopt;
  }
}

int run(int argc, char** argv) {
  CLI::App app("An in-memory ordered key-value store.", "rpc-kv");
  Arguments args;
  add_setting_flags(app, args.channel.endpoint);
  const auto add_client_command = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("--server", args.server, "The server's host:port, or a list with commas")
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
    const auto value = value_or_throw(rpc::call_and_wait(connect(args), kGet, args.key));
    if (!value) throw missing(args.key);
    std::cout << *value << '\n';
  });

  CLI::App* put = add_client_command("put", "Set a key's value");
  put->add_option("key", args.key)->required();
  put->add_option("value", args.value)->required();
  put->callback(
      [&] { check(rpc::call_and_wait(connect(args), kPut, {args.key, args.value}).status()); });

  CLI::App* erase = add_client_command("erase", "Remove a key");
  erase->add_option("key", args.key)->required();
  erase->callback([&] {
    if (!value_or_throw(rpc::call_and_wait(connect(args), kErase, args.key)))
      throw missing(args.key);
  });

  CLI::App* scan = add_client_command("scan", "Print the keys in a range, with their values");
  scan->add_option("from", args.key, "The first key");
  scan->add_option("to", args.to, "The first key after the range");
  scan->add_option("--containing", args.value, "Only values that contain this");
  scan->add_option("--limit", args.limit, "At most this many");
  scan->callback([&] { print_range(args); });

  add_client_command("metrics", "Print the server's metrics for Prometheus")->callback([&] {
    const rpc::Response text = connect(args).call_and_wait(rpc::kMetricsMethod, rpc::Bytes());
    check(text.status());
    std::cout << rpc::as_text(text.payload());
  });

  CLI::App* bench = add_client_command("bench", "Fill the server, and time gets beside scans");
  BenchFlags flags(*bench, args.bench.run);
  flags.add("scan_keys", args.bench.scan_keys, "The keys that each scan covers")
      ->check(CLI::Range(1, 1'000'000'000));
  flags.add("scan_containing", args.bench.scan_containing, "Scans return only such values");
  flags.add("put_interval_us", args.bench.put_interval_us, "The pause between puts")
      ->check(CLI::Range(0, 1'000'000));
  bench->callback([&] {
    flags.record(args.channel.endpoint);
    rpc::Endpoint endpoint = value_or_throw(rpc::Endpoint::create(args.channel.endpoint));
    run_bench(endpoint, value_or_throw(rpc::Channel::create(endpoint, args.server, args.channel)),
              args.bench);
  });

  return run_command(app, argc, argv);
}

}  // namespace
}  // namespace apps::kv

// NOLINTNEXTLINE(bugprone-exception-escape): only a wrongly declared flag would throw.
int main(int argc, char** argv) { return apps::kv::run(argc, argv); }
