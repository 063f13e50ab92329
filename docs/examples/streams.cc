// The examples of docs/streams.md.
#include <librpc/rpc.h>
#include <librpc/typed_stream.h>

#include <chrono>
#include <cstdint>
#include <iostream>

namespace streams_guide {

using namespace std::chrono_literals;

struct Entry {
  std::uint64_t index = 0;
  std::uint64_t value = 0;
};

inline constexpr rpc::ServerStreamMethod<std::uint64_t, Entry> kTail{1, "Tail"};
inline constexpr rpc::MethodInfo kAppend{2, "Append"};

rpc::Task<Entry> wait_for_entry(std::uint64_t index);
void stage(rpc::Bytes record);
void commit();

void serve_tail(rpc::Server& server) {
  rpc::serve(server, kTail, [](std::uint64_t next, auto stream) -> rpc::Task<absl::Status> {
    absl::Status status;
    while (status.ok()) {
      const Entry entry = co_await wait_for_entry(next++);
      status = co_await stream.async_write(entry);
    }
    co_return status;
  });
}

absl::Status tail(const rpc::Channel& channel) {
  auto stream = rpc::open_stream(channel, kTail, 0, {.timeout = 60s});
  if (!stream.ok()) return stream.status();
  while (const std::optional<Entry> entry = stream->read_and_wait()) std::cout << entry->value;
  return stream->finish_and_wait().status();
}

void serve_append(rpc::Server& server) {
  server.serve_on_workers(kAppend, [](rpc::Request request) {
    const std::optional<rpc::Stream> stream = request.stream();
    if (!stream) return request.reject(absl::InvalidArgumentError("this method has a stream"));
    while (const std::optional<rpc::Bytes> record = stream->read_and_wait()) stage(*record);
    if (!stream->status().ok()) return request.fail(stream->status());
    commit();
    request.respond();
  });
}

}  // namespace streams_guide
