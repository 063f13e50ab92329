#include "lib/endpoint/registered_memory.h"

#include <memory>
#include <utility>

#include "lib/memory/access.h"

namespace rpc::detail {
namespace {

absl::StatusOr<RegisteredMemory> to_handle(EventLoop& loop,
                                           absl::StatusOr<std::shared_ptr<Registration>> made) {
  if (!made.ok()) return made.status();
  const std::span<std::byte> memory = (*made)->memory;
  auto withdraw = [handle = loop.shared_handle(), registration = *std::move(made)](void*) mutable {
    registration->is_withdrawn = true;
    const Bytes bytes = std::exchange(registration, nullptr)->memory;
    run_soon(*handle,
             [&loop = handle->loop, bytes] { loop.context().registry.remove_withdrawn(bytes); });
  };
  return Access::to_registered(memory, {memory.data(), std::move(withdraw)});
}

}  // namespace

absl::StatusOr<RegisteredMemory> register_memory(EventLoop& loop, Bytes memory) {
  return to_handle(loop, loop.context().registry.add(memory));
}

absl::StatusOr<RegisteredMemory> allocate_shared(EventLoop& loop, const Connection& session,
                                                 std::size_t size) {
  CallContext& context = loop.context();
  return to_handle(loop, context.registry.allocate_shared(size, session.serial(), context.direct));
}

}  // namespace rpc::detail
