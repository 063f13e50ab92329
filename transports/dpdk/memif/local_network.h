// The device `memif`: the processes of one user on this machine, linked in pairs when they first
// talk. Each endpoint listens on an abstract Unix socket that is named after its address, which
// both reserves the address and lets a caller find the process.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "transports/dpdk/memif/memif_link.h"
#include "transports/dpdk/network.h"

namespace rpc::dpdk {

class LocalNetwork final : public Network {
 public:
  static absl::StatusOr<std::shared_ptr<Network>> open(const Config& config);

  ~LocalNetwork() override;

  absl::Status admit(Station& station, const Config& config) override;
  void release(Station& station) override;
  absl::StatusOr<std::optional<Path>> find(Station& from, const Address& peer,
                                           const Subnet& subnet) override;
  bool ends_on_this_host() const override { return true; }

 private:
  struct Greeting;

  /// An attempt to learn which network has an address.
  struct Dial {
    /// When it may be repeated. `kNever` while it is under way.
    Time expiry = Time::min();
    std::optional<Mac> network = {};
    absl::Status failure = {};
  };
  using DialKey = std::pair<Ip, rte_be16_t>;

  /// A thread that looks after one connection, until the link on it ends.
  struct Keeper {
    std::thread thread;
    std::atomic<bool> done = false;
  };

  void accept_callers();
  /// Needs `mutex_`. `dialled` is set if this side made the connection.
  void start_keeper(net::FileDescriptor socket, std::optional<DialKey> dialled);
  void keep(int socket, std::optional<DialKey> dialled);
  /// Returns the peer's greeting, which says whether to build a link.
  std::optional<Greeting> greet(int socket);
  absl::StatusOr<std::unique_ptr<MemifLink>> build_link(int socket, const Greeting& peer);
  template <typename T>
  std::optional<T> exchange(int socket, const T& own) const;

  StopSignal stop_;
  net::FileDescriptor listeners_epoll_;
  std::thread acceptor_;

  /// Guards the rest. It is never held while the gate is being closed.
  std::mutex mutex_;
  std::map<const Station*, net::FileDescriptor> listeners_;
  std::map<DialKey, Dial> dials_;
  /// Other networks by their MACs. The id is 0 while the link is being built.
  std::map<Mac, LinkId> links_;
  std::list<Keeper> keepers_;
};

}  // namespace rpc::dpdk
