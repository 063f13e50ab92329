// A bounded cache of address handles, which never makes its caller wait.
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

/// On RoCE, making a handle waits for the kernel to find the peer's MAC address, which takes a
/// second or more if the peer is away. So each is made on a thread of its own.
class AddressHandles {
 public:
  /// Further hosts wait for one of these to end. Hosts that have a handle never wait.
  static constexpr std::size_t kMaxThreads = 64;
  /// A handle fixes the next hop's MAC address, so one in use is made anew this often.
  static constexpr Duration kLifetime = std::chrono::seconds(30);
  /// How long a failure is remembered.
  static constexpr Duration kErrorLifetime = std::chrono::seconds(1);

  /// `common` has the attributes that do not depend on the peer. `source` names the local port, for
  /// messages.
  AddressHandles(std::shared_ptr<Device> device, const ibv_ah_attr& common, bool may_block,
                 std::size_t capacity, std::string source);

  /// The handle for `host`, or null, in which case it is on its way unless `status` is an error.
  ibv_ah* find(const PeerHost& host, Time now) {
    if (recent_handle_ != nullptr && host == recent_host_) return recent_handle_;
    return look_up(host, now);
  }

  /// Why the last attempt for `host` failed, if it did.
  absl::Status status(const PeerHost& host) const;

  bool is_working() const { return !running_.empty() || !waiting_.empty(); }

  /// Takes in what the threads have made, and trims the cache. A handle that leaves it lives until
  /// every send that may use it has completed.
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
  void conclude(Attempt& attempt, Time now);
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
  /// Out of `entries_` since the last `maintain`.
  std::vector<Owned<ibv_ah>> displaced_;
  std::deque<Retired> retired_;
};

}  // namespace rpc::verbs
