// What a sandbox denies, or accepts and ignores, costs only its benefit. Each case runs on a thread
// with a seccomp filter of its own. The hidden ones need the network that in_namespace.sh makes.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <future>

#include "tests/transports/udp/support.h"

namespace rpc::test::sandbox {
namespace {

constexpr int kAny = -1;
constexpr int kIgnored = 0;

/// A system call, with the leading arguments that select it.
struct Call {
  std::string name;
  int number = 0;
  std::vector<int> arguments = {};
};

Call option(const std::string& name, int level, int number) {
  return {name, SYS_setsockopt, {kAny, level, number}};
}

const Call kTimestamps = option("SO_TIMESTAMPNS", SOL_SOCKET, SO_TIMESTAMPNS);
const Call kGso = option("UDP_SEGMENT", SOL_UDP, UDP_SEGMENT);
const Call kMarks = option("IP_RECVTOS", IPPROTO_IP, IP_RECVTOS);
const Call kNetlink{"netlink", SYS_socket, {AF_NETLINK}};

/// The call does nothing, and fails with `error` unless that is `kIgnored`.
template <typename Body>
void without(const Call& call, int error, Body body) {
  INFO(call.name << ", with errno " << error);
  std::vector<sock_filter> filter;
  const auto allow_unless = [&](std::size_t offset, std::uint32_t value) {
    filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset)));
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  };
  allow_unless(offsetof(seccomp_data, nr), call.number);
  for (std::size_t offset = offsetof(seccomp_data, args); const int argument : call.arguments) {
    if (argument != kAny) allow_unless(offset, argument);
    offset += sizeof(std::uint64_t);
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error));
  std::async(std::launch::async, [&] {
    const sock_fprog program{static_cast<std::uint16_t>(filter.size()), filter.data()};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    body();
  }).get();
}

void require_calls(const Options& options) {
  Endpoint server = must(Endpoint::create(options));
  Endpoint client = must(Endpoint::create(options));
  CHECK_THAT(server.address(), !has_text("0.0.0.0:") && !has_text("[::]"));
  for (const std::string& address : {server.address(), "127.0.0.1" + port_of(server.address())}) {
    REQUIRE_OK(echo(client, server, address, 200'000));
  }
  CHECK(client.counters().send_drops + server.counters().receive_errors == 0);
  // It must also sleep, and wake by itself.
  client.run_for(std::chrono::milliseconds(1));
}

const Options kUdp{.address = ":0", .transport = "udp", .settings = {{"spin_us", "0"}}};

TEST_CASE("udp does without any socket option", "[.][namespace]") {
  for (const Call& call :
       {kTimestamps, kGso, kMarks, option("UDP_GRO", SOL_UDP, UDP_GRO),
        option("SO_RCVBUF", SOL_SOCKET, SO_RCVBUF), option("SO_SNDBUF", SOL_SOCKET, SO_SNDBUF),
        option("IP_TOS", IPPROTO_IP, IP_TOS), option("IPv4's", IPPROTO_IP, kAny),
        option("IPv6's", IPPROTO_IPV6, kAny), Call{"setsockopt", SYS_setsockopt},
        Call{"getsockopt", SYS_getsockopt}}) {
    for (const int error : {kIgnored, ENOPROTOOPT})
      without(call, error, [] { require_calls(kUdp); });
  }
}

TEST_CASE("udp does without its optional system calls", "[.][namespace]") {
  for (const Call& call : std::vector<Call>{kNetlink,
                                            {"IPv6", SYS_socket, {AF_INET6}},
                                            {"sendmmsg", SYS_sendmmsg},
                                            {"recvmmsg", SYS_recvmmsg},
                                            {"epoll_create1", SYS_epoll_create1},
                                            {"epoll_ctl", SYS_epoll_ctl},
#ifdef SYS_epoll_wait
                                            {"epoll_wait", SYS_epoll_wait},
#endif
                                            {"timerfd_create", SYS_timerfd_create},
                                            {"timerfd_settime", SYS_timerfd_settime},
                                            {"ioctl", SYS_ioctl},
                                            {"madvise", SYS_madvise},
                                            {"mbind", SYS_mbind}}) {
    for (const int error : {ENOSYS, EPERM}) without(call, error, [] { require_calls(kUdp); });
  }
}

TEST_CASE("shm does without its optional system calls") {
  for (const Call& call : {kNetlink, Call{"fstatfs", SYS_fstatfs}}) {
    without(call, EPERM, [] { require_calls({.transport = "shm"}); });
  }
  without({"getsockopt", SYS_getsockopt}, EPERM, [] {
    require_calls({.transport = "shm", .settings = {{"shm_allow_other_users", "on"}}});
  });
}

TEST_CASE("a missing feature is not claimed, and is an error if it was asked for") {
  const int error = GENERATE(int{kIgnored}, EPERM);
  const auto refusal = [](const std::string& setting, const std::string& value) {
    return open_transport("udp", "127.0.0.1:0", {{setting, value}}).status().ToString();
  };
  without(kTimestamps, error, [&] {
    CHECK(!udp()->info().has_rx_timestamps);
    CHECK_THAT(refusal("udp_timestamps", "on"), has_text("SO_TIMESTAMPNS"));
  });
  without(kGso, error, [&] {
    CHECK(udp().fact("gso") == Value(false));
    CHECK_THAT(refusal("udp_gso", "on"), has_text("UDP_SEGMENT"));
  });
  without(kMarks, error, [&] {
    CHECK(!udp()->info().has_ecn);
    CHECK_THAT(refusal("udp_ecn", "on"), has_text("IP_RECVTOS"));
  });
  without(option("IP_TOS", IPPROTO_IP, IP_TOS), error,
          [&] { CHECK_THAT(refusal("udp_dscp", "46"), has_text("IP_TOS")); });
}

TEST_CASE("a datagram with no stamp is not old") {
  BareTransport server = udp();
  const int off = 0;
  REQUIRE(setsockopt(server->wait_fd(), SOL_SOCKET, SO_TIMESTAMPNS, &off, sizeof(off)) == 0);
  server.send(server.route_to(server.address()), as_bytes("ping"));
  CHECK(server.await(1)[0].waited == Duration::zero());
}

TEST_CASE("without netlink, a neighbour is still not on this host", "[.][namespace]") {
  without(kNetlink, EAFNOSUPPORT, [] {
    const BareTransport client = udp("");
    CHECK(client.address().starts_with("10.9.0.1:"));
    CHECK(client->is_on_this_host(client.route_to("10.9.0.1:5"), client.now()));
    CHECK(!client->is_on_this_host(client.route_to("10.9.0.2:5"), client.now()));
    CHECK(client->presence_of(client.route_to("10.9.0.1:5"), client.now()) == Presence::kUnknown);
  });
}

}  // namespace
}  // namespace rpc::test::sandbox
