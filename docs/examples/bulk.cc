// The examples of docs/bulk.md.
#include <librpc/rpc.h>

#include <cstddef>
#include <span>

namespace bulk_guide {

inline constexpr rpc::MethodInfo kWrite{1, "Write"};
inline constexpr rpc::MethodInfo kRead{2, "Read", rpc::kIdempotent};

/// A store's own memory, in which a block is pinned while it is lent.
class Cache {
 public:
  std::span<std::byte> memory();
  /// Empty if there is no room.
  std::span<std::byte> reserve(std::size_t size);
  std::span<std::byte> find(rpc::Bytes key);
  void unpin(std::span<std::byte> block);
  void commit(rpc::Bytes key, rpc::Body block);
};

absl::Status write_block(rpc::Endpoint& endpoint, const rpc::Session& session, rpc::Bytes key,
                         rpc::Bytes first, rpc::Bytes second) {
  int lent = 2;
  rpc::Body body(first, [&lent] { --lent; });
  body.append(second, [&lent] { --lent; });
  const rpc::Response response = session.call_and_wait(kWrite, key, {.body = &body});
  body = {};
  endpoint.run_until([&lent] { return lent == 0; });
  return response.status();
}

void serve_blocks(rpc::Endpoint& endpoint, Cache& cache) {
  const auto place = [&cache](const rpc::IncomingBody& body) -> absl::StatusOr<rpc::Destination> {
    const std::span<std::byte> block = cache.reserve(body.size);
    if (block.empty()) return absl::ResourceExhaustedError("the cache is full");
    return rpc::Destination(block, [&cache, block] { cache.unpin(block); });
  };
  const auto commit = [&cache](rpc::Request request) {
    cache.commit(request.payload(), request.body());
    request.respond();
  };
  endpoint.serve(kWrite, commit, {.place_body = place});

  endpoint.serve(kRead, [&cache](rpc::Request request) {
    const std::span<std::byte> block = cache.find(request.payload());
    request.response_body().append(block, [&cache, block] { cache.unpin(block); });
    request.respond();
  });
}

absl::StatusOr<rpc::RegisteredMemory> register_cache(rpc::Endpoint& endpoint, Cache& cache) {
  absl::StatusOr<rpc::RegisteredMemory> registered = endpoint.register_memory(cache.memory());
  return registered;
}

}  // namespace bulk_guide
