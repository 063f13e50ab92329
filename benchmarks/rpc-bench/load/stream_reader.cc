#include "benchmarks/rpc-bench/load/stream_reader.h"

#include <cstring>
#include <limits>
#include <optional>

namespace rpc::bench {
namespace {

// A slow reader yields to its event loop after about this much handler time.
constexpr Duration kBatchTime = std::chrono::microseconds(100);

}  // namespace

Task<> StreamReader::read(Request request) {
  const std::optional<Stream> stream = request.stream();
  std::optional<CallTag> next_tag = tag_in(request.payload());
  if (!stream || !next_tag) {
    co_return request.reject(absl::InvalidArgumentError("this method takes a tag and a stream"));
  }
  while (const std::optional<Bytes> first = co_await async_read(*stream)) {
    const ReadReport report = read_batch(*stream, *first, *next_tag);
    next_tag->bits += report.messages;
    const Bytes bytes = std::as_bytes(std::span(&report, 1));
    if (const absl::Status status = co_await async_write(*stream, bytes); !status.ok()) break;
    if (handler_time_ > Duration::zero()) co_await sleep_for(endpoint_, Duration::zero());
  }
  request.respond();
}

// Checks `first` and the messages that have arrived behind it.
ReadReport StreamReader::read_batch(const Stream& stream, Bytes first, CallTag first_tag) {
  const bool is_slow = handler_time_ > Duration::zero();
  const std::uint64_t most =
      is_slow ? kBatchTime / handler_time_ + 1 : std::numeric_limits<std::uint64_t>::max();
  ReadReport report;
  for (std::optional<Bytes> message = first; message; message = stream.try_read()) {
    const CallTag tag{first_tag.bits + report.messages};
    const bool is_in_order =
        message->size() < sizeof(tag) || std::memcmp(message->data(), &tag, sizeof(tag)) == 0;
    if (!is_in_order || (verify_ && !has_pattern(*message, tag))) [[unlikely]]
      ++corrupted_;
    report.bytes += message->size();
    if (++report.messages == most) break;
  }
  messages_ += report.messages;
  if (is_slow) host_.spend(handler_time_ * static_cast<std::int64_t>(report.messages));
  return report;
}

}  // namespace rpc::bench
