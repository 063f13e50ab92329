// A bounded cache of address handles, which never blocks its caller.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "librpc/types.h"
#include "transports/verbs/address.h"
#include "transports/verbs/device.h"
#include "transports/verbs/send_queue.h"

namespace rpc::verbs {

/// On RoCE, creating a handle blocks while the kernel resolves the peer's MAC address, which takes
/// a second or more if the peer is unreachable. So each is created on its own thread.
class AddressHandles {
 public:
  /// Further hosts wait for a thread to finish. Hosts that have a handle never wait.
  static constexpr std::size_t kMaxThreads = 64;
  /// A handle fixes the next hop's MAC address, so one in use is recreated at this interval.
  static constexpr Duration kLifetime = std::chrono::seconds(30);
  /// How long a failure is remembered.
  static constexpr Duration kErrorLifetime = std::chrono::seconds(1);

  /// `common` has the attributes that do not depend on the peer. `source` names the local port, for
  /// messages.
  AddressHandles(std::shared_ptr<Device> device, const ibv_ah_attr& common, bool may_block,
                 std::size_t capacity, std::string source);

  /// Returns the handle for `host`, or null while it is being created or `status` is an error.
  ibv_ah* find(const PeerHost& host, Time now) {
    if (recent_handle_ != nullptr && host == recent_host_) return recent_handle_;
    return look_up(host, now);
  }

  /// Why the last attempt for `host` failed, if it did.
  absl::Status status(const PeerHost& host) const;

  bool is_working() const { return !running_.empty() || !waiting_.empty(); }

  /// Collects the handles that threads have created, and trims the cache. A removed handle is
  /// destroyed only after every send that may use it has completed.
  void maintain(SendQueue& sends, Time now);

 private:
  struct Attempt;
  struct Entry {
    Owned<ibv_ah> handle;
    absl::Status error;
    /// When to try again. `kNever` while an attempt is waiting or running.
    Time renewal = Time::min();
    bool was_used = false;
  };
  struct Retired {
    Owned<ibv_ah> handle;
    std::uint64_t after_sends = 0;
  };

  ibv_ah* look_up(const PeerHost& host, Time now);
  void start_waiting_attempts(Time now);
  void finish_attempt(Attempt& attempt, Time now);
  void evict_surplus();

  std::shared_ptr<Device> device_;
  ibv_ah_attr common_;
  bool may_block_;
  std::size_t capacity_;
  std::string source_;

  PeerHost recent_host_;
  ibv_ah* recent_handle_ = nullptr;
  absl::flat_hash_map<PeerHost, Entry> entries_;
  /// The keys of `entries_`, in the order in which they are considered for eviction.
  std::deque<PeerHost> eviction_order_;
  std::deque<PeerHost> waiting_;
  std::vector<std::shared_ptr<Attempt>> running_;
  /// The handles that were evicted or replaced since the last `maintain`.
  std::vector<Owned<ibv_ah>> displaced_;
  std::deque<Retired> retired_;
};

}  // namespace rpc::verbs
