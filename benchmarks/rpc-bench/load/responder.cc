#include "benchmarks/rpc-bench/load/responder.h"

#include <cstring>
#include <limits>

namespace rpc::bench {

Responder::Responder(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
    : endpoint_(endpoint), plan_(plan), host_(host), buffers_(endpoint) {
  MethodId method = 0;
  for (const Traffic& traffic : plan.traffic) {
    const Duration time = traffic.is_deferred ? Duration::zero() : plan.handler_time;
    if (traffic.is_stream) {
      endpoint.serve(method++, [this](Request request) { read_stream(std::move(request)); });
    } else if (plan.of(id).has_workers) {
      endpoint.serve_on_workers(method++, [this, time](Request request) {
        if (time > Duration::zero()) host_.spend(time);
        const std::lock_guard lock(mutex_);
        respond_slow_path(request);
      });
    } else if (plan.verify || time > Duration::zero() || traffic.is_deferred ||
               traffic.largest_response() > SendBuffers::kCopiedBytes) {
      endpoint.serve(method++, [this, time](Request request) {
        if (time > Duration::zero()) host_.spend(time);
        respond_slow_path(request);
      });
    } else if (traffic.response_bytes) {
      endpoint.serve(method++, [this, size = *traffic.response_bytes](Request request) {
        ++counts_.served;
        request.respond(buffers_.small(size));
      });
    } else {
      endpoint.serve(method++, [this](Request request) {
        ++counts_.served;
        request.respond(request.payload());
      });
    }
  }
}

void Responder::respond_slow_path(Request& request) {
  ++counts_.served;
  const Bytes payload = request.payload();
  std::optional<CallTag> answer;
  if (plan_.verify) {
    const std::optional<CallTag> tag = tag_in(payload);
    if (!has_pattern(payload, tag.value_or(CallTag()))) {
      ++counts_.corrupted;
    } else if (tag && !duplicates_.record(*tag)) {
      ++counts_.duplicated;
    }
    answer = tag.value_or(CallTag()).answer();
  }

  const Traffic& traffic = plan_.traffic[request.method()];
  if (traffic.is_deferred) return deferred_.push_back(std::move(request));
  const std::size_t size = traffic.response_bytes.value_or(payload.size());
  if (!answer && size <= SendBuffers::kCopiedBytes) return request.respond(buffers_.small(size));
  absl::StatusOr<MsgBuf> buffer = buffers_.pooled(size, answer);
  if (!buffer.ok()) return request.fail(buffer.status());
  request.respond(*std::move(buffer));
}

// The request holds the tag of its stream's first message, and the tags of the rest count up.
Task<> Responder::read_stream(Request request) {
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
    if (message_time_ > Duration::zero()) co_await sleep_for(endpoint_, Duration::zero());
  }
  request.respond();
}

// Checks `first` and the messages that have arrived behind it.
ReadReport Responder::read_batch(const Stream& stream, Bytes first, CallTag first_tag) {
  // A slow reader yields to its event loop after about this much handler time.
  constexpr Duration kBatchTime = std::chrono::microseconds(100);
  const bool verify = plan_.verify;
  const bool is_slow = message_time_ > Duration::zero();
  const std::uint64_t most =
      is_slow ? kBatchTime / message_time_ + 1 : std::numeric_limits<std::uint64_t>::max();
  ReadReport report;
  for (std::optional<Bytes> message = first; message; message = stream.try_read()) {
    const CallTag tag{first_tag.bits + report.messages};
    const bool is_in_order =
        message->size() < sizeof(tag) || std::memcmp(message->data(), &tag, sizeof(tag)) == 0;
    if (!is_in_order || (verify && !has_pattern(*message, tag))) [[unlikely]]
      ++counts_.corrupted;
    report.bytes += message->size();
    if (++report.messages == most) break;
  }
  counts_.served += report.messages;
  if (is_slow) host_.spend(message_time_ * static_cast<std::int64_t>(report.messages));
  return report;
}

}  // namespace rpc::bench
