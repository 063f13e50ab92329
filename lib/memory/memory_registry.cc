#include "lib/memory/memory_registry.h"

#include <unistd.h>

#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "lib/memory/region.h"

namespace rpc::detail {

MemoryRegistry::~MemoryRegistry() {
  for (const auto& [end, registration] : active_) unregister(*registration);
  for (const auto& registration : removed_) unregister(*registration);
}

absl::StatusOr<std::shared_ptr<Registration>> MemoryRegistry::add(Bytes memory) {
  if (memory.empty()) return absl::InvalidArgumentError("the memory to register is empty");
  if (!remove_withdrawn(memory)) {
    return absl::AlreadyExistsError("the memory overlaps memory that is already registered");
  }
  // The library writes to this memory only if the application passes it as a destination.
  const std::span writable(const_cast<std::byte*>(memory.data()), memory.size());
  return insert(writable, transport_.register_memory(writable));
}

absl::StatusOr<std::shared_ptr<Registration>> MemoryRegistry::allocate_shared(
    std::size_t size, std::uint64_t reader, DirectTransfers* direct) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 40;
  if (size == 0 || size > kMaxBytes) {
    return absl::InvalidArgumentError(
        concat("shared memory must have from 1 to ", kMaxBytes, " bytes, and not ", size));
  }
  const std::size_t page_bytes = getpagesize();
  size = (size + page_bytes - 1) / page_bytes * page_bytes;
  if (auto shared = direct != nullptr ? direct->allocate_shared(size) : std::nullopt) {
    remove_withdrawn(shared->bytes);
    std::shared_ptr<Registration> registration = insert(shared->bytes, shared->key);
    registration->mapping = std::move(shared->mapping);
    registration->reader = reader;
    return registration;
  }
  const std::shared_ptr<Region> region = Region::map(size, {});
  if (region == nullptr) return absl::ResourceExhaustedError(concat("cannot map ", size, " bytes"));
  auto registration = add(region->memory());
  if (registration.ok()) (*registration)->mapping = region;
  return registration;
}

std::shared_ptr<Registration> MemoryRegistry::insert(std::span<std::byte> memory,
                                                     std::optional<MemoryKey> key) {
  auto registration = std::make_shared<Registration>();
  registration->memory = memory;
  registration->key = key;
  active_.emplace(memory.data() + memory.size(), registration);
  return registration;
}

bool MemoryRegistry::remove_withdrawn(Bytes memory) {
  bool is_free = true;
  auto entry = active_.upper_bound(memory.data());
  while (entry != active_.end() && entry->second->memory.data() < memory.data() + memory.size()) {
    if (entry->second->is_withdrawn) {
      removed_.push_back(std::move(entry->second));
      entry = active_.erase(entry);
    } else {
      is_free = false;
      ++entry;
    }
  }
  collect();
  return is_free;
}

void MemoryRegistry::collect() {
  std::erase_if(removed_, [this](const std::shared_ptr<Registration>& registration) {
    if (registration.use_count() != 1) return false;
    unregister(*registration);
    return true;
  });
}

std::shared_ptr<Registration> MemoryRegistry::find(Bytes bytes, std::uint64_t session) const {
  const auto entry = active_.upper_bound(bytes.data());
  if (entry == active_.end()) return nullptr;
  const Registration& found = *entry->second;
  const bool is_usable =
      found.key && !found.is_withdrawn && found.reader.value_or(session) == session;
  return is_usable && lies_within(bytes, found.memory) ? entry->second : nullptr;
}

void MemoryRegistry::unregister(const Registration& registration) {
  if (registration.key) transport_.unregister_memory(registration.memory, *registration.key);
}

}  // namespace rpc::detail
