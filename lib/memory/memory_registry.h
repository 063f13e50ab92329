// The application's memory that an endpoint's transport can reach in place.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "librpc/direct_transfer.h"
#include "librpc/transport.h"

namespace rpc::detail {

struct Registration {
  std::span<std::byte> memory;
  std::optional<MemoryKey> key;
  /// Set if the library allocated the memory.
  std::shared_ptr<void> mapping;
  /// If set, a peer could see all of the memory, so only this session may use the key.
  std::optional<std::uint64_t> reader;
  /// Set, on any thread, when the application lets go. It may then unmap the memory, and other
  /// memory may appear at the same address.
  std::atomic<bool> is_withdrawn = false;
};

/// Finds a registration by address. A transfer holds the ones that it uses, which keeps them
/// registered. The transport must be quiet when this is destroyed.
class MemoryRegistry {
 public:
  explicit MemoryRegistry(Transport& transport) : transport_(transport) {}
  MemoryRegistry(const MemoryRegistry&) = delete;
  MemoryRegistry& operator=(const MemoryRegistry&) = delete;
  ~MemoryRegistry();

  absl::StatusOr<std::shared_ptr<Registration>> add(Bytes memory);
  /// `direct` is null if the endpoint makes no direct transfers.
  absl::StatusOr<std::shared_ptr<Registration>> allocate_shared(std::size_t size,
                                                                std::uint64_t reader,
                                                                DirectTransfers* direct);

  /// Removes the withdrawn registrations that overlap `memory`. Returns whether that leaves none.
  bool remove_withdrawn(Bytes memory);
  /// Unregisters those that were removed, once no transfer uses them.
  void collect();

  /// Null unless `bytes` lie in a registration that has a key for this session.
  std::shared_ptr<Registration> find(Bytes bytes, std::uint64_t session) const;

 private:
  std::shared_ptr<Registration> insert(std::span<std::byte> memory, std::optional<MemoryKey> key);
  void unregister(const Registration& registration);

  Transport& transport_;
  /// By their ends.
  absl::btree_map<const std::byte*, std::shared_ptr<Registration>> active_;
  std::vector<std::shared_ptr<Registration>> removed_;
};

}  // namespace rpc::detail
