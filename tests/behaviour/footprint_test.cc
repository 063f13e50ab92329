// What calls and sessions cost in memory, counted allocation by allocation.
#include <array>
#include <iostream>
#include <optional>
#include <utility>

#include "tests/behaviour/heap_meter.h"
#include "tests/behaviour/streams_bed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

/// Keeps a number of 32-byte calls under way.
class Load {
 public:
  Load(Session session, int window, const CallOptions& options)
      : session_(std::move(session)), options_(options) {
    for (int count = 0; count < window; ++count) issue();
  }

  std::size_t successes() const { return successes_; }

 private:
  void issue() {
    const auto started = session_.call(kEcho, payload_, options_, [this](const Response& response) {
      if (!response.ok()) return;
      ++successes_;
      issue();
    });
    if (!started.ok()) FAIL_CHECK(started.status());
  }

  Session session_;
  CallOptions options_;
  std::array<std::byte, 32> payload_{};
  std::size_t successes_ = 0;
};

void forget_events(const Testbed& bed) {
  bed.server->on_session_event(nullptr);
  bed.client->on_session_event(nullptr);
}

/// Opens sessions a few at a time, and makes a call on each.
std::vector<Session> open_and_use(Testbed& bed, std::size_t count) {
  std::vector<Session> sessions;
  sessions.reserve(count);
  std::size_t successes = 0;
  while (sessions.size() < count) {
    for (int batch = 0; batch < 100; ++batch) {
      sessions.push_back(bed.client.connect(bed.server));
      const auto started = sessions.back().call(
          kEcho, as_bytes("hello"), {}, [&](const Response& reply) { successes += reply.ok(); });
      if (!started.ok()) FAIL(started.status());
    }
    bed.run_until([&] { return successes == sessions.size(); });
  }
  return sessions;
}

/// All that an endpoint frees when it goes, with its pool, is put down to its sessions.
std::size_t bytes_per_session(const Node& node, std::vector<Session> handles = {}) {
  const std::size_t count = node.counters().open_sessions;
  const std::size_t before = heap_use().bytes + node.counters().pool_bytes;
  node.host->crash();
  handles.clear();
  return (before - heap_use().bytes) / count;
}

TEST_CASE("steady-state small calls allocate nothing") {
  const int window = GENERATE(1, 64);
  const CallOptions options = GENERATE(CallOptions{}, CallOptions{.timeout = 1s});
  SettingTexts settings = shared_credentials(GENERATE("auto", "psk"));
  settings["packing"] = GENERATE("on", "off");
  Testbed bed({.server = settings, .client = settings});
  const std::size_t at_start = heap_use().allocations;
  const Load load(bed.open(), window, options);
  bed.run_until([&] { return load.successes() >= 5'000; });

  const std::size_t when_warm = heap_use().allocations;
  const std::uint64_t pool_bytes = bed.server.counters().pool_bytes;
  const bool finished = bed.network.run_until([&] { return load.successes() >= 25'000; }, 1s);
  const std::size_t at_end = heap_use().allocations;
  CHECK(finished);
  CHECK(when_warm > at_start);
  CHECK(at_end == when_warm);
  CHECK(bed.server.counters().pool_bytes == pool_bytes);
  bed.client.host->crash();
}

TEST_CASE("an endpoint holds 100,000 sessions, at about 1 KiB for an idle one") {
  // The other controllers differ only in their size, which a quarter of the sessions shows.
  const std::string cc = GENERATE("", "none", "timely", "dcqcn");
  const std::size_t count = cc.empty() ? 100'000 : 25'000;
  const SettingTexts settings = cc.empty() ? SettingTexts() : SettingTexts{{"cc", cc}};
  Testbed bed({.server = settings, .client = settings});
  forget_events(bed);
  std::vector<Session> sessions = open_and_use(bed, count);
  bed.check_nothing_left();
  CHECK(bed.server.counters().open_sessions == count);
  CHECK(bed.echoes(sessions.front()));
  CHECK(bed.echoes(sessions.back()));

  std::cout << "bytes of an idle session with " << sessions.front().stats().cc << ": ";
  const std::size_t accepted = bytes_per_session(bed.server);
  const std::size_t made = bytes_per_session(bed.client, std::move(sessions));
  std::cout << made << " made, " << accepted << " accepted\n";
  CHECK(accepted <= 1024);
  // This includes the handle that the application holds, with the name of the peer.
  CHECK(made <= 1280);
}

TEST_CASE("an idle session that is encrypted takes under 3 KiB, even once it has been probed") {
  SettingTexts settings = shared_credentials("psk");
  settings["idle_timeout_ms"] = "12000";
  Testbed bed({.server = settings, .client = settings});
  forget_events(bed);
  std::vector<Session> sessions = open_and_use(bed, 2000);
  const std::uint64_t packets = bed.server.counters().packets_received;
  bed.check_nothing_left();
  CHECK(bed.server.counters().packets_received >= packets + sessions.size());
  const std::size_t accepted = bytes_per_session(bed.server);
  const std::size_t made = bytes_per_session(bed.client, std::move(sessions));
  std::cout << "bytes of an idle session with psk: " << made << " made, " << accepted
            << " accepted\n";
  CHECK(std::max(made, accepted) < 3072);
}

TEST_CASE("the memory of a burst of queued calls is given back, though the session stays in use") {
  Testbed bed;
  const Session session = bed.open();
  const std::size_t before = heap_use().bytes;
  std::size_t successes = 0;
  for (int call = 0; call < 200'000; ++call) {
    const auto started = session.call(kEcho, as_bytes("hello"), {},
                                      [&](const Response& reply) { successes += reply.ok(); });
    if (!started.ok()) FAIL(started.status());
  }
  const std::size_t peak = heap_use().bytes + bed.client.counters().pool_bytes - before;
  bed.run_until([&] { return successes == 200'000; });
  for (int call = 0; call < 50; ++call) {
    CHECK(bed.echoes(session));
    bed.network.run_for(100ms);
  }
  CHECK(peak > 40 << 20);
  // What is left describes the buffers of the pool's reserve.
  CHECK(heap_use().bytes - before < 11 << 20);
  CHECK(bed.client.counters().pool_bytes <= 16 << 20);
}

TEST_CASE("sessions can be opened and closed without end") {
  const SettingTexts few{{"max_sessions", "250"}};
  Testbed bed({.server = few, .client = few});
  forget_events(bed);
  const auto churn = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      open_and_use(bed, 200);
      bed.network.run_for(100ms);
    }
    return heap_use().bytes;
  };
  const std::size_t early = churn(10);
  const std::size_t late = churn(340);
  // More sessions than a 16-bit count could name, and less than a byte for each.
  CHECK(bed.server.counters().sessions_closed == 70'000);
  CHECK(bed.server.counters().open_sessions == 0);
  CHECK(late < early + 35'000);
}

TEST_CASE("a stream does not keep the memory of a large message that has passed") {
  Testbed bed;
  const HeldStream held(bed, bed.open());
  const std::size_t before = heap_use().bytes;
  CHECK(held.client.write(Buffer(8 << 20)).ok());
  // The next message follows so closely that the reader's buffer is never empty.
  held.client.on_writable([&] { CHECK(held.client.write(Buffer(8 << 20)).ok()); });
  const auto run_and_read = [&] {
    bed.network.run_for(1ms);
    return held.server.try_read().has_value();
  };
  while (!run_and_read()) {
  }
  CHECK(!held.server.try_read());
  // The writer still has the second.
  CHECK(heap_use().bytes - before < 12 << 20);
  while (!run_and_read()) {
  }
  CHECK(!held.server.try_read());
  CHECK(heap_use().bytes - before < 4 << 20);
}

}  // namespace
}  // namespace rpc::test::behaviour
