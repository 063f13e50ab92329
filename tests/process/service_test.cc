// A Channel under load, while the processes of its three Servers restart or are killed.
#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <optional>
#include <vector>

#include "tests/process/server_process.h"
#include "tests/threads/fixture.h"

namespace rpc::test::threads {
namespace {

using Clock = std::chrono::steady_clock;

constexpr MethodInfo kWrite{1, "Write"};
constexpr MethodInfo kRead{2, "Read", kIdempotent};
constexpr CallNumber kMostCalls = 1 << 24;
constexpr std::size_t kWindow = 128;

/// In memory that outlives the servers.
struct Record {
  /// Two bits for each server: how often it ran the call.
  std::array<std::atomic<std::uint8_t>, kMostCalls> runs;
  std::array<std::array<char, 64>, 3> addresses;
  std::atomic<int> starts;
  std::atomic<int> clean_exits;
};

void run_service(const std::string& address, int index, Record& record) {
  static Server server =
      Server::create(
          {.address = address, .threads = 2, .endpoint = {.settings = {{"spin_us", "0"}}}})
          .value();
  for (const MethodInfo& method : {kWrite, kRead}) {
    server.serve(method, [&record, index](Request request) {
      CallNumber number = 0;
      std::memcpy(&number, request.payload().data(), sizeof(number));
      record.runs.at(number) += 1 << (2 * index);
      request.respond(request.payload());
    });
  }
  std::signal(SIGTERM, [](int) { server.stop(); });
  if (!server.start().ok()) return;
  server.addresses().front().copy(record.addresses.at(index).data(), 63);
  ++record.starts;
  server.wait();
  if (server.shutdown(kPatience).ok()) ++record.clean_exits;
}

/// The channel is bound, so that no thread is missing from the servers that are forked later.
class Fleet {
 protected:
  Fleet() { REQUIRE(static_cast<void*>(record) != MAP_FAILED); }
  ~Fleet() {
    is_stopping = true;
    client.reset();
    munmap(record, sizeof(Record));
  }

  void start(const std::string& transport) {
    client = must(Endpoint::create({.address = transport + "://127.0.0.1:0"}));
    std::vector<std::string> targets;
    for (int index = 0; index < 3; ++index) {
      start_server(index, transport + "://127.0.0.1:0");
      targets.emplace_back(record->addresses.at(index).data());
    }
    channel = must(Channel::create(*client, targets));
    run_until([&] { return is_up(0) && is_up(1) && is_up(2); });
    while (started < kWindow) call();
  }

  void start_server(int index, const std::string& address) {
    const int starts = record->starts;
    servers.at(index).emplace([&] { run_service(address, index, *record); });
    run_until([&] { return record->starts > starts; });
  }

  bool is_up(int index) const { return channel.servers().at(index).status.ok(); }

  void run_until(absl::FunctionRef<bool()> done) {
    // The record changes with no packet to wake the client.
    REQUIRE(eventually([&] { return client->run_until(done, 5ms); }));
  }

  void run_calls(CallNumber count) {
    run_until([&, goal = started + count] { return started >= goal; });
  }

  void finish() {
    is_stopping = true;
    run_until([&] { return ended == started; });
  }

  /// Odd calls are idempotent, and a few calls are longer than a packet.
  void call() {
    const CallNumber number = started++;
    std::memcpy(payload.data(), &number, sizeof(number));
    const Bytes request = Bytes(payload).first(number % 1024 < 2 ? payload.size() : sizeof(number));
    const auto on_done = [this, number, started_at = Clock::now()](const Response& response) {
      ++ended;
      if (!response.ok() || std::memcmp(response.payload().data(), &number, sizeof(number)) != 0)
        failures.emplace_back(number, response.status());
      if (started_at < noticed_at) last_affected_end = Clock::now();
      if (!is_stopping && started < kMostCalls) call();
    };
    if (const auto id = channel.call(number % 2 == 0 ? kWrite : kRead, request, {}, on_done);
        !id.ok())
      FAIL_CHECK(id.status());
  }

  int runs_of(CallNumber number) const {
    const int runs = record->runs.at(number);
    return runs % 4 + runs / 4 % 4 + runs / 16;
  }

  Record* const record = static_cast<Record*>(
      mmap(nullptr, sizeof(Record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::array<std::optional<Process>, 3> servers;
  std::optional<Endpoint> client;
  Channel channel;
  std::array<std::byte, 5000> payload{};
  CallNumber started = 0;
  CallNumber ended = 0;
  bool is_stopping = false;
  std::vector<std::pair<CallNumber, absl::Status>> failures;
  /// When the channel stopped using a killed server, and the last end of a call made before that.
  Clock::time_point noticed_at = Clock::time_point::max();
  Clock::time_point last_affected_end;
};

TEST_CASE_METHOD(Fleet, "a rolling restart of real servers fails no call and runs none twice") {
  start(GENERATE("udp", "shm"));
  constexpr int kRestarts = 6;
  for (int turn = 0; turn < kRestarts; ++turn) {
    const int index = turn % 3;
    run_calls(1'000'000 / kRestarts + 1);
    servers.at(index)->terminate();
    run_until([&] { return record->clean_exits > turn; });
    start_server(index, record->addresses.at(index).data());
    run_until([&] { return is_up(index); });
  }
  finish();
  CHECK((failures.empty() ? absl::OkStatus() : failures.front().second) == absl::OkStatus());
  CallNumber ran_once = 0;
  for (CallNumber number = 0; number < started; ++number) ran_once += runs_of(number) == 1 ? 1 : 0;
  CHECK((ran_once == started && failures.empty()));
}

TEST_CASE_METHOD(Fleet, "a server that is killed fails only its own calls that are not idempotent",
                 "[kill]") {
  const std::string transport = GENERATE("udp", "shm");
  start(transport);
  run_calls(20'000);
  const Clock::time_point killed_at = Clock::now();
  servers[0]->kill();
  run_until([&] { return !is_up(0); });
  noticed_at = Clock::now();
  const CallNumber first_unaffected = started;
  run_calls(20'000);
  finish();
  std::cout << transport << ": traffic had moved " << (last_affected_end - killed_at) / 1.0ms
            << " ms after the kill, which failed " << failures.size() << " calls\n";

  CHECK(failures.size() <= kWindow);
  CHECK(std::ranges::all_of(failures, [&](const auto& failure) {
    const CallNumber number = failure.first;
    return number % 2 == 0 && number < first_unaffected && record->runs.at(number) <= 1;
  }));
  CallNumber repeated = 0;
  for (CallNumber number = 0; number < started; number += 2)
    repeated += runs_of(number) > 1 ? 1 : 0;
  CHECK(repeated == 0);
}

}  // namespace
}  // namespace rpc::test::threads
