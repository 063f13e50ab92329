#include <algorithm>
#include <span>

#include "lib/c/boundary.h"
#include "lib/c/handles.h"

const rpc::Destination& rpc::c::to_destination(const librpc_body& body) {
  if (body.destination) return *body.destination;
  throw std::invalid_argument("only a body from librpc_body_create can be filled");
}

librpc_status* librpc_body_create(const iovec* pieces, size_t count, void (*release)(void*),
                                  void* context, librpc_body** out) {
  return rpc::c::guard([&] {
    // This comes first, so that every failure releases the memory.
    rpc::Destination memory;
    if (release != nullptr) memory.append({}, [release, context] { release(context); });
    rpc::c::required(out, "out") = nullptr;
    if (count != 0) rpc::c::required(pieces, "pieces");
    for (const iovec& piece : std::span(pieces, count)) {
      if (piece.iov_len == 0) continue;
      auto& first = rpc::c::required(static_cast<std::byte*>(piece.iov_base), "a piece's iov_base");
      memory.append(std::span(&first, piece.iov_len));
    }
    *out = new librpc_body{.bytes = memory.slice(0, memory.size()), .destination = memory};
  });
}

librpc_status* librpc_body_share(const librpc_body* body, librpc_body** out) {
  return rpc::c::create(
      out, [&]() -> absl::StatusOr<rpc::Body> { return rpc::c::required(body, "body").bytes; });
}

size_t librpc_body_size(const librpc_body* body) {
  return body != nullptr ? body->bytes.size() : 0;
}

size_t librpc_body_pieces(const librpc_body* body, iovec* pieces, size_t capacity) {
  if (body == nullptr) return 0;
  const std::span<const rpc::Bytes> all = body->bytes.pieces();
  for (std::size_t index = 0; index < std::min(capacity, all.size()); ++index) {
    pieces[index] = {const_cast<std::byte*>(all[index].data()), all[index].size()};
  }
  return all.size();
}

void librpc_body_free(librpc_body* body) { delete body; }

void librpc_memory_free(librpc_memory* memory) { delete memory; }
