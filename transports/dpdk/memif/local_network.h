// The device `memif`, which connects one user's processes on this machine. Two processes get a
// memif link when they first talk. Each endpoint listens on an abstract Unix socket named after its
// address, which both reserves the address and lets peers find the process.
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

  absl::Status admit(LocalEndpoint& endpoint, const Config& config) override;
  void release(LocalEndpoint& endpoint) override;
  absl::StatusOr<std::optional<Path>> find(LocalEndpoint& from, const Address& peer,
                                           const Subnet& subnet) override;
  bool ends_on_this_host() const override { return true; }

 private:
  struct PeerInfo;

  /// An attempt to find which other `LocalNetwork` owns an address.
  struct Dial {
    /// When the attempt may be repeated. `kNever` while it is in progress.
    Time expiry = Time::min();
    std::optional<Mac> network = {};
    absl::Status failure = {};
  };
  using DialKey = std::pair<Ip, rte_be16_t>;

  /// Serves one Unix socket connection, until the memif link that was built over it ends.
  struct ConnectionThread {
    std::thread thread;
    std::atomic<bool> done = false;
  };

  void accept_connections();
  /// Needs `mutex_`. `dialled` is set if this side made the connection.
  void start_connection(net::FileDescriptor socket, std::optional<DialKey> dialled);
  void run_connection(int socket, std::optional<DialKey> dialled);
  /// Returns the peer's parameters, with `build` set if this connection is to carry the link.
  std::optional<PeerInfo> exchange_peer_info(int socket);
  absl::StatusOr<std::unique_ptr<MemifLink>> build_link(int socket, const PeerInfo& peer);
  template <typename T>
  std::optional<T> exchange(int socket, const T& own) const;

  StopSignal stop_;
  net::FileDescriptor listeners_epoll_;
  std::thread acceptor_;

  /// Guards the members below. It is never held while taking the switch's write lock.
  std::mutex mutex_;
  std::map<const LocalEndpoint*, net::FileDescriptor> listeners_;
  std::map<DialKey, Dial> dials_;
  /// The link to each other network, by its MAC. The id is 0 while the link is being built.
  std::map<Mac, LinkId> links_;
  std::list<ConnectionThread> connections_;
};

}  // namespace rpc::dpdk
