#include "benchmarks/rpc-bench/load/responder.h"

namespace rpc::bench {

Responder::Responder(Endpoint& endpoint, const Plan& plan, ThreadId id, WorkerHost& host)
    : plan_(plan), host_(host), buffers_(endpoint), streams_(endpoint, plan, host) {
  MethodId method = 0;
  for (const Traffic& traffic : plan.traffic) {
    const Duration time = traffic.is_deferred ? Duration::zero() : plan.handler_time;
    if (traffic.is_stream) {
      endpoint.serve(method++, [this](Request request) { streams_.read(std::move(request)); });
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

}  // namespace rpc::bench
