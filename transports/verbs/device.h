// An open verbs device: its protection domain, its memory regions and its events.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "librpc/transport.h"
#include "transports/verbs/handles.h"

namespace rpc::verbs {

struct Deregister {
  void operator()(ibv_mr* region) const;
};
using MemoryRegion = std::unique_ptr<ibv_mr, Deregister>;

inline ibv_mr* region_of(MemoryKey key) { return reinterpret_cast<ibv_mr*>(key); }

/// The asynchronous events of a device since the last `take_events`.
struct DeviceEvents {
  /// What broke the datagram queue pair or its port; empty if nothing did.
  std::string failure;
  /// The numbers of the reliable queue pairs that failed. Other queue pairs are unaffected.
  std::vector<std::uint32_t> broken_pairs = {};
  /// The port's addresses or keys may have changed.
  bool port_changed = false;
  /// The device will never work again.
  bool is_fatal = false;
};

/// Shared with the threads that create address handles, which may outlive the transport. Each
/// endpoint opens its own context, so that no other consumes its asynchronous events.
class Device {
 public:
  static absl::StatusOr<std::shared_ptr<Device>> open(const std::string& name);

  Device(Owned<ibv_context> context, Owned<ibv_pd> domain);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }

  /// Whether the provider takes no locks for queues in `queue_domain`, which only one thread at a
  /// time may then use.
  bool has_thread_domain() const { return parent_domain_ != nullptr; }
  ibv_pd* queue_domain() const { return has_thread_domain() ? parent_domain_.get() : domain(); }

  /// These two register memory without remote access, and return null and set errno on failure. By
  /// default the device may read and write the memory.
  MemoryRegion register_memory(std::span<std::byte> memory,
                               unsigned access = IBV_ACCESS_LOCAL_WRITE) const;
  /// For memory that is not written while it is registered, and so is safe across a fork.
  Owned<ibv_mr> register_for_window(std::span<std::byte> memory) const;

  /// Readable when `take_events` has something to report.
  int event_fd() const { return context_->async_fd; }
  DeviceEvents take_events(std::uint8_t port_number) const;

 private:
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  Owned<ibv_td> thread_domain_;
  /// Joins the two domains above.
  Owned<ibv_pd> parent_domain_;
};

absl::Status make_non_blocking(int fd);

/// Builds the error for a failed call that pins memory. If the memlock limit may be the cause, the
/// message gives the limit and `needed_bytes`.
absl::Status pinning_error(int error, std::string_view action, std::size_t needed_bytes);

}  // namespace rpc::verbs
