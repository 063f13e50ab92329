// Links the launchers of a host list to process 0, and keeps strangers out.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <set>
#include <system_error>
#include <thread>

#include "benchmarks/rpc-bench/cluster/cluster.h"
#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/cluster/sockets.h"
#include "benchmarks/rpc-bench/cluster/switchboard.h"
#include "benchmarks/rpc-bench/config/security.h"

namespace rpc::bench {
namespace {

using message::Greeting;

constexpr const char* kOtherUserText = "the processes of a run on one host must have the same user";

// Says once whom a process waits for, if it takes long enough for its user to wonder.
class WaitNotice {
 public:
  void give(const std::string& awaited) {
    if (WallClock::now() < due_) return;
    due_ = WallClock::time_point::max();
    fmt::print(stderr, "rpc-bench: waiting for {}\n", awaited);
  }

 private:
  WallClock::time_point due_ = WallClock::now() + std::chrono::seconds(1);
};

std::vector<std::string> listed_addresses(const Cluster& cluster, int process) {
  const std::string& host = cluster.listed[process].address.host;
  std::vector<std::string> addresses = addresses_of(host);
  if (!addresses.empty()) return addresses;
  throw std::runtime_error(fmt::format("cannot look up process {}'s host '{}'", process, host));
}

// A run that is all on this host needs no port, and the kernel names the user at each end.
std::optional<SocketAddress> local_socket_of(const Cluster& cluster) {
  for (const ListedProcess& process : std::span(cluster.listed).first(cluster.size)) {
    if (std::ranges::none_of(addresses_of(process.address.host), is_own)) return std::nullopt;
  }
  return SocketAddress(fmt::format("rpc-bench-{}", cluster.listed.front().address.text()));
}

// What a proof covers. The other side's nonce makes it fresh, and `prover` stops its reflection.
std::string statement(int prover, const std::string& challenge, const Greeting& request) {
  return fmt::format("{} {} {} {} {}", prover, request.process, request.processes, challenge,
                     request.nonce);
}

// Process 0's side. It listens for as long as it lives.
class Reception {
 public:
  Reception(Cluster& cluster, const JoinKeys& keys) : cluster_(cluster), keys_(keys) {
    std::vector<SocketAddress> places;
    if (const std::optional<SocketAddress> local = local_socket_of(cluster)) {
      places.push_back(*local);
    } else {
      for (int process = 0; process < cluster.size; ++process) {
        addresses_.push_back(listed_addresses(cluster, process));
      }
      for (const std::string& address : addresses_to_listen_on()) {
        places.emplace_back(address, cluster.listed.front().address.port);
      }
    }
    int error = EADDRNOTAVAIL;
    for (const SocketAddress& place : places) {
      const int listener = place.listen();
      if (listener >= 0) listeners_.push_back({listener, POLLIN, 0});
      // A name may also stand for addresses that this host lacks.
      if (listener < 0 && errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) error = errno;
    }
    if (!listeners_.empty() && error == EADDRNOTAVAIL) return;
    stop_listening();
    throw std::system_error(error, std::generic_category(),
                            "process 0 cannot listen on " + cluster.listed.front().address.text());
  }
  Reception(const Reception&) = delete;
  Reception& operator=(const Reception&) = delete;
  ~Reception() { stop_listening(); }

  // Waits up to 10 ms for a connection, and answers the requests that have come.
  void serve() {
    poll(listeners_.data(), listeners_.size(), 10);
    for (const pollfd& listener : listeners_) {
      const int socket = accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC);
      if (socket >= 0) challenge(socket);
    }
    std::erase_if(visitors_, [this](Visitor& visitor) { return answer(visitor); });
  }

 private:
  // Far below the usual limit of 1024 descriptors. A launcher that is pushed out tries again.
  static constexpr std::size_t kMaxVisitors = 128;

  struct Visitor {
    std::unique_ptr<SocketLink> link;
    std::string challenge;
  };

  // A host's own name often stands for loopback there. The others then come by the routes that lead
  // to them.
  std::set<std::string> addresses_to_listen_on() const {
    std::set<std::string> own(addresses_.front().begin(), addresses_.front().end());
    if (cluster_.listed.front().address.is_literal() || !std::ranges::all_of(own, is_loopback)) {
      return own;
    }
    for (const std::vector<std::string>& process : addresses_) {
      for (const std::string& address : process) own.insert(source_towards(address));
    }
    own.erase("");
    return own;
  }

  // Why `socket` cannot be from any process from `first` up to `last`. Empty if it can.
  std::string check_origin(int socket, int first, int last) const {
    if (addresses_.empty()) return is_same_user(socket) ? "" : kOtherUserText;
    const std::string source = peer_address(socket);
    const bool is_from_here = is_own(source);
    for (int process = first; process <= last; ++process) {
      for (const std::string& address : addresses_[process]) {
        if (address == source || (is_from_here && is_own(address))) return "";
      }
    }
    return fmt::format("it connects from {}, which is not its listed address", source);
  }

  // A connection from elsewhere is never read, and takes no launcher's place in the queue.
  void challenge(int socket) {
    Visitor visitor{std::make_unique<SocketLink>(socket, SocketLink::Peer::kUnknown), random_hex()};
    const std::string refusal = check_origin(socket, 1, cluster_.size - 1);
    visitor.link->send(Greeting{.nonce = visitor.challenge, .refusal = refusal});
    if (!refusal.empty()) return;
    if (visitors_.size() == kMaxVisitors) visitors_.pop_front();
    visitors_.push_back(std::move(visitor));
  }

  std::string check_request(const Visitor& visitor, const Greeting& request) const {
    if (!keys_.accepts(statement(request.process, visitor.challenge, request), request.proofs)) {
      return "the two share no key; give every process the same --key_file, or none";
    }
    if (request.processes != cluster_.size || request.process < 1 ||
        request.process >= cluster_.size) {
      return fmt::format("process 0 runs with {} processes, and this one with {}", cluster_.size,
                         request.processes);
    }
    if (cluster_.links[request.process] != nullptr) {
      return fmt::format("this run already has a process {}", request.process);
    }
    return check_origin(visitor.link->fd(), request.process, request.process);
  }

  // Returns whether the visitor is dealt with.
  bool answer(Visitor& visitor) {
    try {
      const std::optional<Message> message = visitor.link->receive();
      if (!message) return false;
      const auto& request = std::get<Greeting>(*message);
      if (const std::string refusal = check_request(visitor, request); !refusal.empty()) {
        visitor.link->send(Greeting{.refusal = refusal});
        return true;
      }
      visitor.link->send(Greeting{.proofs = keys_.prove(statement(0, visitor.challenge, request))});
      visitor.link->trust();
      cluster_.links[request.process] = std::move(visitor.link);
    } catch (const LinkClosed&) {  // NOLINT(bugprone-empty-catch): a stranger, who is dropped.
    }
    return true;
  }

  void stop_listening() {
    for (const pollfd& listener : listeners_) close(listener.fd);
  }

  Cluster& cluster_;
  const JoinKeys& keys_;
  // By process. Empty if all are on this host.
  std::vector<std::vector<std::string>> addresses_;
  std::vector<pollfd> listeners_;
  std::list<Visitor> visitors_;
};

void accept_the_others(Cluster& cluster, const JoinKeys& keys, Duration patience) {
  Reception reception(cluster, keys);
  const WallClock::time_point deadline = WallClock::now() + patience;
  std::vector<std::string> missing;
  WaitNotice notice;
  do {
    reception.serve();
    missing.clear();
    for (int process = 1; process < cluster.size; ++process) {
      if (cluster.links[process] != nullptr) continue;
      missing.push_back(
          fmt::format("process {} ({})", process, cluster.listed[process].address.text()));
    }
    if (missing.empty()) return;
    notice.give(fmt::format("{}", fmt::join(missing, ", ")));
  } while (WallClock::now() < deadline && !was_interrupted);

  const std::string error = was_interrupted
                                ? kInterruptedText
                                : fmt::format("{} did not start within {:g} s (--start_timeout_ms)",
                                              fmt::join(missing, ", "), to_seconds(patience));
  for (const std::unique_ptr<Link>& link : cluster.links) {
    if (link != nullptr) link->send(message::End{{error}});
  }
  throw std::runtime_error(error);
}

Greeting await_greeting(Link& link, WallClock::time_point deadline) {
  while (WallClock::now() < deadline && !was_interrupted) {
    if (const std::optional<Message> message = link.receive()) {
      const auto& greeting = std::get<Greeting>(*message);
      if (greeting.refusal.empty()) return greeting;
      throw std::runtime_error("process 0 refuses this process: " + greeting.refusal);
    }
    pollfd waiting{link.fd(), POLLIN, 0};
    poll(&waiting, 1, 100);
  }
  throw LinkClosed("does not answer");
}

// Throws `LinkClosed` if another try may succeed.
void ask_to_join(Link& link, const Cluster& cluster, const JoinKeys& keys,
                 WallClock::time_point deadline) {
  // Where nothing listens on a port that the kernel also hands out, a socket can reach itself.
  // Process 0 speaks at once, so silence is not worth the whole of the wait.
  const std::string challenge =
      await_greeting(link, std::min(deadline, WallClock::now() + std::chrono::seconds(2))).nonce;
  Greeting request{.process = cluster.self, .processes = cluster.size, .nonce = random_hex()};
  request.proofs = keys.prove(statement(cluster.self, challenge, request));
  link.send(request);
  if (!keys.accepts(statement(0, challenge, request), await_greeting(link, deadline).proofs)) {
    throw std::runtime_error("what listens at process 0's address does not have --key_file's key");
  }
}

void connect_to_process_zero(Cluster& cluster, const JoinKeys& keys, Duration patience) {
  const HostAndPort& address = cluster.listed.front().address;
  const std::optional<SocketAddress> local = local_socket_of(cluster);
  std::vector<SocketAddress> places;
  std::vector<std::string> sources;
  if (local) {
    places.push_back(*local);
  } else {
    for (const std::string& host : listed_addresses(cluster, 0)) {
      places.emplace_back(host, address.port);
    }
    // Of this host's addresses, process 0 expects the listed one.
    sources = addresses_of(cluster.listed[cluster.self].address.host);
    std::erase_if(sources, is_loopback);
  }
  const WallClock::time_point deadline = WallClock::now() + patience;
  std::string cause;
  WaitNotice notice;
  while (WallClock::now() < deadline) {
    for (const SocketAddress& place : places) {
      const int socket = place.connect(sources);
      if (socket < 0) {
        cause = std::generic_category().message(errno);
        continue;
      }
      auto link = std::make_unique<SocketLink>(socket, SocketLink::Peer::kUnknown);
      if (local && !is_same_user(socket)) throw std::runtime_error(kOtherUserText);
      try {
        ask_to_join(*link, cluster, keys, deadline);
        link->trust();
        cluster.links[0] = std::move(link);
        return;
      } catch (const LinkClosed& closed) {
        cause = fmt::format("what listens there {}", closed.what());
      }
    }
    if (was_interrupted) throw std::runtime_error(kInterruptedText);
    notice.give(fmt::format("process 0 ({})", address.text()));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  throw std::runtime_error(
      fmt::format("process 0 ({}) did not start within {:g} s (--start_timeout_ms): {}",
                  address.text(), to_seconds(patience), cause));
}

}  // namespace

void join_host_list(Cluster& cluster, const Config& config) {
  cluster.links.resize(cluster.size);
  (cluster.self == 0 ? accept_the_others : connect_to_process_zero)(
      cluster, JoinKeys(config.text("key_file")), config.duration("start_timeout_ms"));
}

}  // namespace rpc::bench
