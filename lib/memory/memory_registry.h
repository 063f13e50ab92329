// The application's memory that is registered with an endpoint's transport for zero-copy use.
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
  /// If set, only this session may use the key, because its peer can see all of the memory.
  std::optional<std::uint64_t> reader;
  /// Set, on any thread, when the application drops its handle. The application may then unmap the
  /// memory, and another mapping may reuse the address.
  std::atomic<bool> is_withdrawn = false;
};

/// Finds a registration by address. Transfers hold references to the registrations that they use,
/// which keeps those registered. The transport must be idle when the registry is destroyed.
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

  /// Removes the withdrawn registrations that overlap `memory`. Returns whether no overlap remains.
  bool remove_withdrawn(Bytes memory);
  /// Unregisters the removed registrations that no transfer uses any more.
  void collect();

  /// Returns the registration that contains `bytes`, or null if none has a key for this session.
  std::shared_ptr<Registration> find(Bytes bytes, std::uint64_t session) const;

 private:
  std::shared_ptr<Registration> insert(std::span<std::byte> memory, std::optional<MemoryKey> key);
  void unregister(const Registration& registration);

  Transport& transport_;
  /// By end address.
  absl::btree_map<const std::byte*, std::shared_ptr<Registration>> active_;
  std::vector<std::shared_ptr<Registration>> removed_;
};

}  // namespace rpc::detail
