// Numbered messages for the tests of streams.
#pragma once

#include <cstddef>
#include <optional>

#include "tests/behaviour/testbed.h"

namespace rpc::test::behaviour {

/// Writes `pattern(size, n)` for each `n` from `first` on, for as long as the stream takes them,
/// but at most `most`. Returns how many it wrote.
inline std::size_t write_numbered(const Stream& stream, std::size_t size, std::size_t most,
                                  std::size_t first = 0) {
  std::size_t count = 0;
  while (count < most && stream.write(pattern(size, first + count)).ok()) ++count;
  return count;
}

/// Reads to the end, and counts the messages that were numbered in order from 0.
inline std::size_t read_numbered(const Stream& stream) {
  std::size_t count = 0;
  while (const std::optional<Bytes> message = stream.read_and_wait()) {
    if (is_pattern(*message, count)) ++count;
  }
  return count;
}

inline Ending ending_of(const Response& response) {
  return {response.cause(), response.execution()};
}

/// The two sides of a stream to `kHold`.
struct HeldStream {
  HeldStream(Testbed& bed, const Session& session, const CallOptions& options = {})
      : client(must(session.open_stream(kHold, {}, options))),
        request(take_request(bed)),
        server(request.stream().value()) {}

  static Request take_request(Testbed& bed) {
    bed.run_until_held(1);
    Request taken = std::move(bed.server.held.front());
    bed.server.held.pop_front();
    return taken;
  }

  ClientStream client;
  Request request;
  Stream server;
};

}  // namespace rpc::test::behaviour
