// Large messages between whole endpoints on the double.
#include "librpc/rpc.h"
#include "tests/support/credentials.h"
#include "tests/transports/verbs/rig.h"

namespace rpc::verbs_test {
namespace {

constexpr MethodId kSwap = 1;
constexpr std::size_t kBodyBytes = 600'001;

/// The application's memory, between guard bytes.
class Lendable {
 public:
  /// In pieces of `piece_bytes`.
  template <typename List>
  List lend(std::size_t piece_bytes) {
    List list;
    for (std::size_t offset = 0; offset < kBodyBytes; offset += piece_bytes) {
      ++loans_;
      list.append(bytes().subspan(offset, std::min(piece_bytes, kBodyBytes - offset)),
                  [this] { --loans_; });
    }
    return list;
  }

  std::span<std::byte> bytes() { return std::span(memory_).subspan(kGuardBytes, kBodyBytes); }
  bool is_lent() const { return loans_ != 0; }
  bool has_intact_guards() const {
    const Buffer guard(kGuardBytes, kGuard);
    return test::same_bytes(Bytes(memory_).first(kGuardBytes), guard) &&
           test::same_bytes(Bytes(memory_).last(kGuardBytes), guard);
  }

 private:
  static constexpr std::size_t kGuardBytes = 77;
  static constexpr std::byte kGuard{0xa5};

  Buffer memory_ = Buffer(kBodyBytes + 2 * kGuardBytes, kGuard);
  int loans_ = 0;
};

/// The client sends `request_source` to `request_sink`, and gets `response_source` in
/// `response_sink`.
class Bulk : public Rig {
 protected:
  explicit Bulk(SettingTexts settings = {{"security", "none"}}) : settings_(std::move(settings)) {
    test::fill_pattern(request_source.bytes(), 1);
    test::fill_pattern(response_source.bytes(), 2);
    const auto place = [this](const IncomingBody&) {
      return request_sink.lend<Destination>(sink_piece_bytes);
    };
    const auto swap = [this](Request request) {
      ++runs;
      request.response_body() = response_source.lend<Body>(source_piece_bytes);
      request.respond();
      after_handler();
    };
    server.serve(kSwap, swap, {.place_body = place});
  }

  Endpoint create(const char* device) const {
    return must(Endpoint::create({.address = "roce://127.0.0.1:0",
                                  .device = device,
                                  .peer_timeout_ms = 60'000,
                                  .settings = settings_,
                                  .read_environment = false}));
  }

  void run_until(const std::function<bool()>& done) {
    REQUIRE(test::eventually([&] {
      client.poll();
      server.poll();
      return done();
    }));
  }

  CallId start(OptionalDuration timeout = {}) {
    status.reset();
    runs = 0;
    for (Lendable* sink : {&request_sink, &response_sink})
      std::ranges::fill(sink->bytes(), std::byte{});
    const auto body = request_source.lend<Body>(source_piece_bytes);
    const auto destination = response_sink.lend<Destination>(sink_piece_bytes);
    return must(session.call(kSwap, as_bytes("header"),
                             {.timeout = timeout, .body = &body, .response_body = &destination},
                             [this](const Response& response) { status = response.status(); }));
  }

  /// Starts a call, and stops it half way through the READ of its request or of its response.
  CallId start_and_stall(bool in_response, OptionalDuration timeout = {}) {
    fake::stall_reads(!in_response);
    after_handler = [in_response] { fake::stall_reads(in_response); };
    const CallId call = start(timeout);
    const Bytes sink = (in_response ? response_sink : request_sink).bytes();
    run_until([&] { return status || !test::same_bytes(sink.first(8), Buffer(8)); });
    after_handler = [] {};
    return call;
  }

  /// Waits for the call's end, and for all the memory to come back.
  absl::Status finish() {
    const std::array all = {&request_source, &request_sink, &response_source, &response_sink};
    run_until([&] { return status && std::ranges::none_of(all, &Lendable::is_lent); });
    CHECK(std::ranges::all_of(all, &Lendable::has_intact_guards));
    CHECK(fake::counts().bound_windows == 0);
    return *status;
  }

  void require_success() {
    REQUIRE_OK(finish());
    CHECK(runs == 1);
    CHECK(test::is_pattern(request_sink.bytes(), 1));
    CHECK(test::is_pattern(response_sink.bytes(), 2));
  }

  std::uint64_t total(std::uint64_t Counters::* counter) const {
    return client.counters().*counter + server.counters().*counter;
  }

  SettingTexts settings_;
  Lendable request_source, request_sink, response_source, response_sink;
  std::size_t source_piece_bytes = kBodyBytes;
  std::size_t sink_piece_bytes = kBodyBytes;
  int runs = 0;
  std::function<void()> after_handler = [] {};
  std::optional<absl::Status> status;
  Endpoint client = create("a");
  Endpoint server = create("b");
  Session session = client.connect(server.address());
};

TEST_CASE_METHOD(Bulk, "bodies go both ways by READ, and registered memory is used in place") {
  const bool is_registered = GENERATE(true, false);
  std::vector<RegisteredMemory> handles;
  if (is_registered) {
    handles = {must(client.register_memory(request_source.bytes())),
               must(client.register_memory(response_sink.bytes())),
               must(server.register_memory(request_sink.bytes())),
               must(server.register_memory(response_source.bytes()))};
  }
  start();
  require_success();
  const fake::Counts before = fake::counts();
  start();
  require_success();
  const fake::Counts after = fake::counts();
  CHECK(total(&Counters::direct_transfers) == 4);
  CHECK(after.reads == 4);
  CHECK(after.reliable_pairs_made == 4);
  CHECK(after.regions_made - before.regions_made == (is_registered ? 0 : 4));
}

class BulkWithLowThreshold : public Bulk {
 protected:
  BulkWithLowThreshold() : Bulk({{"security", "none"}, {"direct_transfer_bytes", "16000"}}) {}
};

TEST_CASE_METHOD(BulkWithLowThreshold, "many pieces take several steps, and tiny ones datagrams") {
  const auto [source, sink, transfers] =
      GENERATE(table<std::size_t, std::size_t, std::uint64_t>({{2001, 3333, 2},
                                                               {kBodyBytes, 1500, 2},
                                                               {4096, kBodyBytes, 2},
                                                               {300, 3333, 0},
                                                               {2001, 300, 0}}));
  source_piece_bytes = source;
  sink_piece_bytes = sink;
  start();
  require_success();
  CHECK(total(&Counters::direct_transfers) == transfers);
}

TEST_CASE_METHOD(Bulk, "a queue pair that fails in mid-transfer leaves the rest to datagrams") {
  start_and_stall(GENERATE(false, true));
  fake::break_reliable_pairs(GENERATE("a", "b"));
  fake::stall_reads(false);
  require_success();
  CHECK(total(&Counters::direct_fallbacks) == 1);
  start();
  require_success();
  CHECK(total(&Counters::direct_transfers) == 3);
}

TEST_CASE_METHOD(Bulk, "memory that a call gave up in mid-transfer is not touched again") {
  const bool in_response = GENERATE(false, true);
  start();
  require_success();
  SECTION("a cancel") {
    session.cancel(start_and_stall(in_response));
    CHECK(absl::IsCancelled(finish()));
  }
  SECTION("a deadline") {
    start_and_stall(in_response, 200ms);
    CHECK(absl::IsDeadlineExceeded(finish()));
  }
  CHECK(runs <= (in_response ? 1 : 0));
  for (Lendable* sink : {&request_sink, &response_sink}) test::fill_pattern(sink->bytes(), 3);
  fake::stall_reads(false);
  for (Lendable* sink : {&request_sink, &response_sink}) CHECK(test::is_pattern(sink->bytes(), 3));
  start();
  require_success();
  CHECK(total(&Counters::direct_fallbacks) == 0);
}

TEST_CASE_METHOD(Bulk, "an endpoint that is destroyed in mid-transfer gives its memory back") {
  const bool in_response = GENERATE(false, true);
  start_and_stall(in_response);
  client = create("a");
  CHECK(!request_source.is_lent());
  CHECK(!response_sink.is_lent());
  test::fill_pattern(response_sink.bytes(), 3);
  fake::stall_reads(false);
  CHECK(test::is_pattern(response_sink.bytes(), 3));
  CHECK(!finish().ok());
  CHECK(runs == (in_response ? 1 : 0));
}

TEST_CASE_METHOD(Bulk, "memory that the device may only read goes in datagrams") {
  const bool is_source = GENERATE(true, false);
  const bool is_registered = GENERATE(true, false);
  // A destination can be so too: Linux will not pin a file's shared pages for writing.
  const Bytes memory = (is_source ? request_source : response_sink).bytes();
  fake::set_read_only(memory);
  const auto handle = is_registered ? must(client.register_memory(memory)) : RegisteredMemory();
  // A fragment that spans two pieces has a long head.
  source_piece_bytes = 50'003;
  start();
  require_success();
  CHECK(total(&Counters::direct_transfers) == 1);
  CHECK((client.counters().zero_copy_sends > 0) == (is_source && is_registered));
}

class EncryptedBulk : public Bulk {
 protected:
  EncryptedBulk() : Bulk(test::shared_credentials("psk")) {}
};

TEST_CASE_METHOD(EncryptedBulk, "encrypted sessions stay on datagrams") {
  start();
  require_success();
  CHECK(fake::counts().reliable_pairs_made == 0);
}

}  // namespace
}  // namespace rpc::verbs_test
