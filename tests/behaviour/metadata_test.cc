// Metadata on requests, responses and errors, whichever way the message travels.
#include <string>

#include "tests/behaviour/raw_peer.h"
#include "tests/behaviour/testbed.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

/// Takes `size` bytes when it is sent, which must be at least 9.
Metadata metadata_of_size(std::size_t size) { return {{"k", as_text(pattern(size - 9, size))}}; }

void mirror(Request request) {
  request.response_metadata() = request.metadata();
  request.respond(request.payload());
}

bool is_mirrored(const Call& call, Bytes payload, const Metadata& metadata) {
  return call.status.ok() && same_bytes(call.payload, payload) && call.metadata == metadata;
}

TEST_CASE("metadata is a map of any bytes") {
  const std::string_view zero("\0", 1);
  Metadata metadata{{"a", "1"}, {zero, ""}, {"A", "2"}, {"a", "3"}};
  metadata.set("b", *metadata.find("a"));
  metadata.erase("A");
  CHECK((metadata.entries() == std::vector<Metadata::Entry>{{zero, ""}, {"a", "3"}, {"b", "3"}}));
  CHECK(!metadata.find(""));
  const Bytes bytes = metadata.bytes();
  CHECK((Metadata::from_bytes(bytes.first(bytes.size() - 1)) == Metadata{{zero, ""}, {"a", "3"}}));
}

TEST_CASE("metadata arrives both ways, on each side of every size boundary") {
  const std::string way = GENERATE("plainly", "encrypted", "under loss", "on workers", "to buffer");
  const SettingTexts settings = shared_credentials(way == "encrypted" ? "psk" : "auto");
  Testbed bed({.server = settings, .client = settings});
  way == "on workers" ? bed.server->serve_on_workers(kSpare, mirror)
                      : bed.server->serve(kSpare, mirror);
  const Session session = bed.open();
  if (way == "under loss")
    bed.network.set_faults({.loss = 0.2, .duplication = 0.1, .reordering = 0.2});

  const std::uint32_t room = wire::max_payload_bytes(
      RawPeer::kDatagramBytes - (way == "encrypted" ? wire::kTrailerBytes : 0));
  const std::size_t fits = wire::short_message_bytes(room) - sizeof(wire::MetadataHeader);
  const std::size_t full = wire::fragment_bytes(room);
  Buffer buffer(way == "to buffer" ? 50'000 : 0);
  for (const std::size_t payload_size : {0UL, 1UL, fits - 9, fits - 8, full, full + 1, 50'000UL}) {
    for (const std::size_t size : {9UL, full, full + 1, fits, fits + 1, Metadata::kMaxBytes}) {
      CAPTURE(way, payload_size, size);
      const Buffer payload = pattern(payload_size, size);
      const Metadata metadata = metadata_of_size(size);
      const Call& call =
          bed.start(session, kSpare, payload, {.response_buffer = buffer, .metadata = &metadata});
      bed.finish(call);
      CHECK(is_mirrored(call, payload, metadata));
      if (payload_size <= buffer.size())
        CHECK(same_bytes(Bytes(buffer).first(payload_size), payload));
    }
  }
  const Call& plain = bed.start(session, kSpare);
  bed.finish(plain);
  CHECK(is_mirrored(plain, {}, {}));
  bed.check_nothing_left();
}

TEST_CASE("metadata past the limit fails its call, and not the session") {
  const std::size_t limit = GENERATE(std::size_t{2000}, Metadata::kMaxBytes);
  Testbed bed({.server = {{"max_message_bytes", limit == 2000 ? "2000" : "100000"}}});
  const Metadata most = metadata_of_size(limit);
  const Metadata excess = metadata_of_size(limit + 1);
  bed.server->serve(kSpare, [&](Request request) {
    request.response_metadata() = excess;
    request.respond();
  });
  const Session session = bed.client.connect(bed.server);
  // The first is made before the server's limit is known.
  for (int round = 0; round < 2; ++round) {
    const Response response = session.call_and_wait(kEcho, Bytes(), {.metadata = &excess});
    CHECK(Ending{response.cause(), response.execution()} == not_run(Cause::kMessageTooLarge));
  }
  CHECK(bed.call(session, kEcho, pattern(2000), {.metadata = &most}) == kSuccess);
  CHECK(bed.call(session, kSpare) == ran(Cause::kMessageTooLarge));
  bed.check_nothing_left();
}

TEST_CASE("an error or a rejection keeps its code and message, and metadata that fits") {
  const bool rejects = GENERATE(false, true);
  const Metadata metadata = metadata_of_size(GENERATE(100, 2000));
  const bool fits = metadata.bytes().size() == 100;
  Testbed bed;
  bed.server->serve(kSpare, [&](Request request) {
    request.response_metadata() = metadata;
    const absl::Status error = absl::AbortedError("not the leader");
    rejects ? request.reject(error) : request.fail(error);
  });
  const Call& call = bed.start(bed.open(), kSpare);
  CHECK(bed.finish(call) == (rejects ? not_run(Cause::kRejected) : ran(Cause::kApplication)));
  CHECK(absl::IsAborted(call.status));
  CHECK(message_of(call.status) ==
        (fits ? "not the leader" : "not the leader (the metadata was too large to send)"));
  CHECK((call.metadata == (fits ? metadata : Metadata())));
  CHECK(!call.status.GetPayload("librpc/metadata"));
}

TEST_CASE("a response can be a view of the request's metadata") {
  Testbed bed;
  bed.server->serve(
      kSpare, [](Request request) { request.respond(as_bytes(*request.metadata().find("k"))); });
  const Metadata metadata = metadata_of_size(GENERATE(100, 5000));
  const Call& call = bed.start(bed.open(), kSpare, {}, {.metadata = &metadata});
  bed.finish(call);
  CHECK(is_mirrored(call, as_bytes(*metadata.find("k")), {}));
}

TEST_CASE("a call that is returned or announced keeps its metadata") {
  const std::string setting = GENERATE("max_inbound_slots", "max_pending_requests", "announced");
  const Buffer payload = pattern(GENERATE(0, 10, 5000));
  const Metadata metadata = metadata_of_size(payload.size() == 10 ? 20 : 3000);
  const bool is_announced = setting == "announced";
  CAPTURE(setting, payload.size());
  Testbed bed({.server = {{is_announced ? "max_pending_requests" : setting, "1"}}});
  bed.server->serve(kSpare, mirror);
  const Session session = bed.open();
  const std::size_t taken = setting == "max_inbound_slots" ? 2 : 1;
  for (std::size_t count = 0; count < taken; ++count) bed.start(session, kHold);
  bed.run_until_held(taken);
  CallOptions options{.metadata = &metadata};
  if (is_announced) {
    // A caller announces its long requests once such ones have been refused.
    options.timeout = 10ms;
    for (int call = 0; call < 20; ++call) bed.call(session, kSpare, pattern(5000), options);
    bed.server.held.clear();
  }
  const std::deque<Sent>& sent = bed.capture();
  const Call& call = bed.start(session, kSpare, payload, options);
  bed.network.run_for(5ms);
  bed.server.held.clear();
  bed.finish(call);
  CHECK(is_mirrored(call, payload, metadata));
  const auto type = is_announced ? wire::FrameType::kAnnounce : wire::FrameType::kReturn;
  CHECK(std::ranges::any_of(sent, [&](const Sent& each) { return has_frame(each.data, type); }) ==
        (!is_announced || payload.size() != 10));
  bed.check_nothing_left();
}

}  // namespace
}  // namespace rpc::test::behaviour
