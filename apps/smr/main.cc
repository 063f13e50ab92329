// rpc-smr: a key-value store replicated with Raft, its client and its benchmark.
#include <chrono>
#include <iostream>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "apps/common/command_line.h"
#include "apps/common/process.h"
#include "apps/smr/bench.h"
#include "apps/smr/client.h"
#include "apps/smr/data_directory.h"
#include "apps/smr/database.h"
#include "apps/smr/disk_thread.h"
#include "apps/smr/replica.h"

namespace apps::smr {
namespace {

struct Arguments {
  rpc::Options options;
  std::vector<std::string> cluster;
  ReplicaOptions replica;
  std::string data_directory;
  bool is_memory_only = false;
  ClientOptions client;
  std::string key;
  std::string value;
  BenchOptions bench;
};

std::uint64_t random_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

void serve(Arguments& arguments) {
  ReplicaOptions& options = arguments.replica;
  options.cluster = arguments.cluster;
  options.seed = random_seed();
  if (const absl::Status status = check_members(options); !status.ok()) {
    throw CLI::ValidationError(std::string(status.message()));
  }
  arguments.options.settings.try_emplace("address", options.cluster[options.id - 1]);
  // The database is opened first, so that a second process is refused before it disturbs anything.
  std::optional<Database> database;
  if (!arguments.is_memory_only) {
    if (arguments.data_directory.empty()) {
      arguments.data_directory = default_data_directory(options.cluster[options.id - 1]);
    }
    database.emplace(arguments.data_directory, options);
  }
  absl::Status failure;
  rpc::Server server = value_or_throw(rpc::Server::create({.endpoint = arguments.options}));
  std::optional<DiskThread> writer;
  options.on_notice = [](const std::string& text) { std::cerr << "rpc-smr: " + text + '\n'; };
  options.on_failure = [&](const absl::Status& reason) {
    failure.Update(reason);
    server.stop();
  };
  server.on_each_thread([&](rpc::ServerThread& thread) {
    if (database) writer.emplace(thread.endpoint(), *std::move(database), options);
    check(start_replica(thread.endpoint(), options, writer ? writer->disk() : nullptr));
  });
  check(server.start());
  if (writer) std::cout << "Keeping data in " << arguments.data_directory << '\n';
  wait_until_stopped(server);
  writer.reset();
  // Clients retry their commands on another replica, so there is no need to drain them.
  server.shutdown({}).IgnoreError();
  check(failure);
}

struct Connection {
  explicit Connection(Arguments& arguments)
      : endpoint(value_or_throw(rpc::Endpoint::create(arguments.options))),
        client(endpoint, complete(arguments)) {}

  static ClientOptions complete(Arguments& arguments) {
    arguments.client.cluster = arguments.cluster;
    arguments.client.seed = random_seed();
    return arguments.client;
  }

  rpc::Endpoint endpoint;
  Client client;
};

void print_status(const Arguments& arguments) {
  rpc::Endpoint endpoint = value_or_throw(rpc::Endpoint::create(arguments.options));
  bool has_leader = false;
  for (const std::string& address : arguments.cluster) {
    const auto status = rpc::call_and_wait(endpoint.connect(address), kStatus, {},
                                           {.timeout = arguments.client.attempt_timeout});
    if (!status.ok()) {
      std::cout << address << " unreachable: " << status.status().message() << '\n';
      continue;
    }
    std::cout << address << ' ' << status->role << " term " << status->term << " applied "
              << status->last_applied << '\n';
    has_leader |= status->role == "leader";
  }
  if (!has_leader) throw std::runtime_error("none of these replicas is the leader");
}

void add_milliseconds(CLI::App& command, const char* name, std::chrono::milliseconds& time,
                      const char* help) {
  const auto store = [&time](int ms) { time = std::chrono::milliseconds(ms); };
  command.add_option_function<int>(name, store, help)
      ->check(CLI::Range(10, 3'600'000))
      ->default_str(std::to_string(time.count()));
}

int run(int argc, char** argv) {
  CLI::App app("A key-value store replicated with Raft.", "rpc-smr");
  Arguments args;
  add_setting_flags(app, args.options);
  const auto add_command = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    const auto set_cluster = [&args](const std::string& list) {
      args.cluster = rpc::Targets(list).addresses;
    };
    command
        ->add_option_function<std::string>("--cluster", set_cluster,
                                           "The replicas, as host:port,host:port,...")
        ->envname("RPC_SMR_CLUSTER")
        ->required();
    return command;
  };
  const auto add_client_command = [&](const char* name, const char* help) {
    CLI::App* command = add_command(name, help);
    add_milliseconds(*command, "--attempt_timeout_ms", args.client.attempt_timeout,
                     "How long to wait for one replica");
    add_milliseconds(*command, "--timeout_ms", args.client.timeout,
                     "How long to look for a leader");
    return command;
  };

  CLI::App* server = add_command("serve", "Run one replica until interrupted");
  server->add_option("--id", args.replica.id, "Its place in --cluster, from 1")->required();
  add_milliseconds(*server, "--election_timeout_ms", args.replica.election_timeout,
                   "The silence after which a leader is replaced");
  CLI::Option* data_directory = server->add_option(
      "--data_dir", args.data_directory,
      "Where it keeps its data; by default rpc-smr/ADDRESS in $XDG_STATE_HOME or ~/.local/state");
  server->add_flag("--memory_only", args.is_memory_only, "Keep nothing on disk, for benchmarks")
      ->excludes(data_directory);
  server->add_flag("--accept_data_loss", args.replica.accepts_data_loss,
                   "If it has no data, join even when most replicas have lost theirs");
  server->callback([&] { serve(args); });

  CLI::App* get = add_client_command("get", "Print a key's value");
  get->add_option("key", args.key)->required();
  get->callback([&] {
    Connection to(args);
    const auto value = value_or_throw(rpc::run_task(to.endpoint, to.client.get(args.key)));
    if (!value) throw std::runtime_error("there is no key '" + args.key + "'");
    std::cout << *value << '\n';
  });

  CLI::App* put = add_client_command("put", "Set a key's value");
  put->add_option("key", args.key)->required();
  put->add_option("value", args.value)->required();
  put->callback([&] {
    Connection to(args);
    check(rpc::run_task(to.endpoint, to.client.put(args.key, args.value)));
  });

  add_client_command("status", "Print each replica's role, term and progress")->callback([&] {
    print_status(args);
  });

  CLI::App* bench = add_client_command("bench", "Time puts, and then check that none was lost");
  BenchFlags flags(*bench, args.bench.run);
  flags.add("window_size", args.bench.window_size, "How many puts are under way")
      ->check(CLI::Range(1, 10'000));
  bench->callback([&] {
    flags.record(args.options);
    Connection to(args);
    run_bench(to.endpoint, to.client, args.bench);
  });

  return run_command(app, argc, argv);
}

}  // namespace
}  // namespace apps::smr

// NOLINTNEXTLINE(bugprone-exception-escape): only a wrongly declared flag would throw.
int main(int argc, char** argv) { return apps::smr::run(argc, argv); }
