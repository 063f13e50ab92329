// Connects the launchers of a host list to process 0, and authenticates them to each other.
#include <absl/functional/function_ref.h>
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
#include "benchmarks/rpc-bench/cluster/join_keys.h"
#include "benchmarks/rpc-bench/cluster/sockets.h"
#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {
namespace {

constexpr const char* kOtherUserText = "the processes of a run on one host must have the same user";

// Repeats `attempt` until it returns an empty text. Any other text names whom it still waits for.
void wait_for_peers(Duration timeout, absl::FunctionRef<std::string()> attempt,
                    const std::string& cause = {}) {
  const WallClock::time_point start = WallClock::now();
  bool has_told_user = false;
  for (std::string awaited = attempt(); !awaited.empty(); awaited = attempt()) {
    if (was_interrupted) throw std::runtime_error(kInterruptedText);
    const Duration waited = WallClock::now() - start;
    if (waited >= timeout) {
      throw std::runtime_error(fmt::format("{} did not start within {:g} s (--start_timeout_ms){}",
                                           awaited, to_seconds(timeout), cause));
    }
    if (waited >= std::chrono::seconds(1) && !std::exchange(has_told_user, true)) {
      fmt::print(stderr, "rpc-bench: waiting for {}\n", awaited);
    }
  }
}

std::string describe_listed(const Cluster& cluster, int process) {
  return fmt::format("process {} ({})", process, cluster.listed[process].address.text());
}

std::vector<std::string> listed_addresses(const Cluster& cluster, int process) {
  const std::string& host = cluster.listed[process].address.host;
  std::vector<std::string> addresses = addresses_of(host);
  if (!addresses.empty()) return addresses;
  throw std::runtime_error(fmt::format("cannot look up process {}'s host '{}'", process, host));
}

// A run within one host uses a Unix socket. That opens no port, and the kernel identifies the user.
std::optional<SocketAddress> local_socket_of(const Cluster& cluster) {
  for (const ListedProcess& process : std::span(cluster.listed).first(cluster.size)) {
    if (std::ranges::none_of(addresses_of(process.address.host), is_own)) return std::nullopt;
  }
  return SocketAddress(fmt::format("rpc-bench-{}", cluster.listed.front().address.text()));
}

// The text that a proof signs. The nonces prevent replay, and `prover` prevents reflection.
std::string statement(int prover, const std::string& challenge, const Greeting& request) {
  return fmt::format("{} {} {} {} {}", prover, request.process, request.processes, challenge,
                     request.nonce);
}

// Process 0's side of the handshake. It listens until it is destroyed.
class Acceptor {
 public:
  Acceptor(Cluster& cluster, const JoinKeys& keys) : cluster_(cluster), keys_(keys) {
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
      // A name may also resolve to addresses that this host lacks, which is not an error.
      if (listener < 0 && errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) error = errno;
    }
    if (!listeners_.empty() && error == EADDRNOTAVAIL) return;
    stop_listening();
    throw std::system_error(error, std::generic_category(),
                            "process 0 cannot listen on " + cluster.listed.front().address.text());
  }
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() { stop_listening(); }

  // Waits up to 10 ms for a connection, and answers the requests that have come.
  void serve() {
    poll(listeners_.data(), listeners_.size(), 10);
    for (const pollfd& listener : listeners_) {
      const int socket = accept4(listener.fd, nullptr, nullptr, SOCK_CLOEXEC);
      if (socket >= 0) challenge(socket);
    }
    std::erase_if(pending_, [this](Pending& pending) { return answer(pending); });
  }

 private:
  // This stays far below the usual limit of 1,024 descriptors. An evicted launcher tries again.
  static constexpr std::size_t kMaxPending = 128;

  struct Pending {
    std::unique_ptr<SocketLink> link;
    std::string challenge;
  };

  // A host often resolves its own name to loopback, which peers cannot reach. In that case it also
  // listens on the source address of its route to each peer.
  std::set<std::string> addresses_to_listen_on() const {
    std::set<std::string> own(addresses_.front().begin(), addresses_.front().end());
    if (cluster_.listed.front().address.is_literal() || !std::ranges::all_of(own, is_loopback)) {
      return own;
    }
    for (const std::vector<std::string>& process : addresses_) {
      for (const std::string& address : process) own.insert(SocketAddress(address, 1).source());
    }
    own.erase("");
    return own;
  }

  // Returns why `socket` cannot belong to any process from `first` to `last`, or empty text.
  std::string check_origin(int socket, int first, int last) const {
    if (addresses_.empty()) return is_same_user(socket) ? "" : kOtherUserText;
    const std::string source = end_of(socket, getpeername);
    const bool is_from_here = is_own(source);
    for (int process = first; process <= last; ++process) {
      for (const std::string& address : addresses_[process]) {
        if (address == source || (is_from_here && is_own(address))) return "";
      }
    }
    return fmt::format("it connects from {}, which is not its listed address", source);
  }

  // A connection from an unlisted address is never read, and cannot evict a launcher's.
  void challenge(int socket) {
    Pending pending{std::make_unique<SocketLink>(socket, SocketLink::Peer::kUnknown), random_hex()};
    const std::string refusal = check_origin(socket, 1, cluster_.size - 1);
    pending.link->send(Greeting{.nonce = pending.challenge, .refusal = refusal});
    if (!refusal.empty()) return;
    if (pending_.size() == kMaxPending) pending_.pop_front();
    pending_.push_back(std::move(pending));
  }

  std::string check_request(const Pending& pending, const Greeting& request) const {
    if (!keys_.accepts(statement(request.process, pending.challenge, request), request.proofs)) {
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
    return check_origin(pending.link->fd(), request.process, request.process);
  }

  // Returns true once the connection has been accepted or dropped.
  bool answer(Pending& pending) {
    try {
      const std::optional<Message> message = pending.link->receive();
      if (!message) return false;
      const auto& request = std::get<Greeting>(*message);
      if (const std::string refusal = check_request(pending, request); !refusal.empty()) {
        pending.link->send(Greeting{.refusal = refusal});
        return true;
      }
      pending.link->send(Greeting{.proofs = keys_.prove(statement(0, pending.challenge, request))});
      pending.link->trust();
      cluster_.links[request.process] = std::move(pending.link);
    } catch (const LinkClosed&) {  // NOLINT(bugprone-empty-catch): it is just dropped.
    }
    return true;
  }

  void stop_listening() {
    for (const pollfd& listener : listeners_) close(listener.fd);
  }

  Cluster& cluster_;
  const JoinKeys& keys_;
  // The addresses of each process, or none if all are on this host.
  std::vector<std::vector<std::string>> addresses_;
  std::vector<pollfd> listeners_;
  std::list<Pending> pending_;
};

void accept_the_others(Cluster& cluster, const JoinKeys& keys, Duration timeout) try {
  Acceptor acceptor(cluster, keys);
  wait_for_peers(timeout, [&] {
    acceptor.serve();
    std::vector<std::string> missing;
    for (int process = 1; process < cluster.size; ++process) {
      if (cluster.links[process] == nullptr) missing.push_back(describe_listed(cluster, process));
    }
    return fmt::format("{}", fmt::join(missing, ", "));
  });
} catch (const std::exception& error) {
  for (const std::unique_ptr<Link>& link : cluster.links) {
    if (link != nullptr) link->send(End{{error.what()}});
  }
  throw;
}

Greeting await_greeting(Link& link, WallClock::time_point deadline) {
  const std::optional<Message> message = link.await(deadline);
  if (!message) throw LinkClosed("does not answer");
  const auto& greeting = std::get<Greeting>(*message);
  if (greeting.refusal.empty()) return greeting;
  throw std::runtime_error("process 0 refuses this process: " + greeting.refusal);
}

// Throws `LinkClosed` if another try may succeed.
void ask_to_join(Link& link, const Cluster& cluster, const JoinKeys& keys,
                 WallClock::time_point deadline) {
  // If nothing listens on a port in the ephemeral range, a socket can connect to itself and hear
  // nothing. Process 0 greets at once, so this waits only briefly before trying again.
  const std::string challenge =
      await_greeting(link, std::min(deadline, WallClock::now() + std::chrono::seconds(2))).nonce;
  Greeting request{.process = cluster.self, .processes = cluster.size, .nonce = random_hex()};
  request.proofs = keys.prove(statement(cluster.self, challenge, request));
  link.send(request);
  if (!keys.accepts(statement(0, challenge, request), await_greeting(link, deadline).proofs)) {
    throw std::runtime_error("what listens at process 0's address does not have --key_file's key");
  }
}

void connect_to_process_zero(Cluster& cluster, const JoinKeys& keys, Duration timeout) {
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
    // Process 0 accepts only the listed address, which the routing table may not choose.
    sources = addresses_of(cluster.listed[cluster.self].address.host);
    std::erase_if(sources, is_loopback);
  }
  const WallClock::time_point deadline = WallClock::now() + timeout;
  std::string cause;
  const auto attempt = [&]() -> std::string {
    for (const SocketAddress& place : places) {
      const int socket = place.connect(sources);
      if (socket < 0) {
        cause = ": " + std::generic_category().message(errno);
        continue;
      }
      auto link = std::make_unique<SocketLink>(socket, SocketLink::Peer::kUnknown);
      if (local && !is_same_user(socket)) throw std::runtime_error(kOtherUserText);
      try {
        ask_to_join(*link, cluster, keys, deadline);
        link->trust();
        cluster.links[0] = std::move(link);
        return "";
      } catch (const LinkClosed& closed) {
        cause = fmt::format(": what listens there {}", closed.what());
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return describe_listed(cluster, 0);
  };
  wait_for_peers(timeout, attempt, cause);
}

}  // namespace

void join_host_list(Cluster& cluster, const Config& config) {
  cluster.links.resize(cluster.size);
  (cluster.self == 0 ? accept_the_others : connect_to_process_zero)(
      cluster, JoinKeys(config.text("key_file")), config.duration("start_timeout_ms"));
}

}  // namespace rpc::bench
