// The copy that a sender shares with its receiver. These tests wrap the system calls that copy,
// to pause them or to make them fail.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <iostream>

#include "tests/transports/shm/endpoints.h"
#include "transports/shm/channel.h"
#include "transports/shm/direct_write.h"
#include "transports/shm/invitation.h"

namespace rpc::test::shm_direct {
namespace {

/// The receipt's `claimed`, the data, and the receipt's `written`.
using Targets = std::array<iovec, 3>;
/// Makes the real system call, to the given targets.
using Write = absl::FunctionRef<ssize_t(std::span<const iovec>)>;
std::function<ssize_t(Targets, Write)> on_write;
std::function<void()> after_read;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" ssize_t process_vm_writev(pid_t process, const iovec* local, std::size_t local_count,
                                     const iovec* remote, std::size_t /*remote_count*/,
                                     std::size_t flags) noexcept {
  const auto write = [&](std::span<const iovec> targets) {
    return syscall(SYS_process_vm_writev, process, local, local_count, targets.data(),
                   targets.size(), flags);
  };
  const Targets targets{remote[0], remote[1], remote[2]};
  return on_write ? on_write(targets, write) : write(targets);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" ssize_t process_vm_readv(pid_t process, const iovec* local, std::size_t local_count,
                                    const iovec* remote, std::size_t remote_count,
                                    std::size_t flags) noexcept {
  const ssize_t result =
      syscall(SYS_process_vm_readv, process, local, local_count, remote, remote_count, flags);
  if (after_read) after_read();
  return result;
}

namespace {

/// Leaves the child a zombie, so that no other process can take its id.
void await_exit(pid_t child) {
  siginfo_t ended{};
  waitid(P_PID, child, &ended, WEXITED | WNOWAIT);
}

std::span<std::byte> data_of(const Targets& targets) {
  return {static_cast<std::byte*>(targets[1].iov_base), targets[1].iov_len};
}

bool is_mapped(std::span<std::byte> bytes) {
  std::byte* const page =
      bytes.data() - reinterpret_cast<std::uintptr_t>(bytes.data()) % getpagesize();
  return msync(page, 1, MS_ASYNC) == 0;
}

class Cooperation : public Endpoints {
 public:
  Cooperation() {
    if (!shm::Invitation::is_supported()) {
      std::cerr << "skipped: this kernel is too old for cooperative copies\n";
      _exit(77);
    }
    on_write = [this](Targets targets, Write write) {
      const ssize_t result = write(targets);
      if (result > 0) written_bytes += data_of(targets).size();
      return result;
    };
  }
  ~Cooperation() {
    on_write = nullptr;
    after_read = nullptr;
  }

 protected:
  /// Sends `contents`, and has `step` make its first write. That runs inside the client's `poll`,
  /// so whatever it does happens while the sender is paused.
  void pause_sender(const std::function<ssize_t(Targets, Write)>& step) {
    bool has_paused = false;
    on_write = [&](Targets targets, Write write) {
      return std::exchange(has_paused, true) ? write(targets) : step(targets, write);
    };
    must(session.call(kHold, contents, {}, {}));
    run_until([&] { return has_paused; });
    on_write = nullptr;
  }

  void reopen(const SettingTexts& settings) {
    server = make_endpoint(settings);
    client = make_endpoint(settings);
    serve(*server);
    session = client->connect(server->address());
  }

  void poll_server() {
    for (int pass = 0; pass < 100; ++pass) server->poll();
  }

  bool arrives_whole() {
    run_until([&] { return !held.empty(); });
    return same_bytes(held.back().payload(), contents);
  }

  const Buffer contents = pattern(kLarge + 12'345);
  std::size_t written_bytes = 0;
};

TEST_CASE_METHOD(Cooperation, "an idle sender writes part of a body", "[.][cooperative]") {
  // The smallest pieces take several offers, and each offer has an invitation of its own.
  const std::size_t piece_bytes = GENERATE(std::size_t{2000}, std::size_t{100'001}, 2 * kLarge);
  const Body arrived = deliver(session, memory.body(contents, piece_bytes));
  CHECK(same_bytes(contents_of(arrived), contents));
  CHECK(written_bytes >= 256 << 10);
  CHECK(client->counters().cooperative_copy_bytes == written_bytes);
  CHECK(server->counters().direct_fallbacks == 0);
  CHECK(memory.audit().empty());
}

TEST_CASE_METHOD(Cooperation, "a chunk of more pieces than a system call takes is split",
                 "[.][cooperative]") {
  reopen({{"mtu", "65535"}});
  constexpr std::size_t kTinyPieces = 3000;
  Body body(Bytes(contents).first(contents.size() - kTinyPieces));
  for (const std::byte& byte : Bytes(contents).last(kTinyPieces)) body.append({&byte, 1});
  CHECK(same_bytes(contents_of(deliver(session, body)), contents));
  CHECK(written_bytes > kTinyPieces);
}

TEST_CASE_METHOD(Cooperation, "concurrent requests and responses take turns to be written",
                 "[.][cooperative]") {
  constexpr MethodId kEcho = 2;
  server->serve(kEcho, [](Request request) { request.respond(request.take_payload()); });
  std::size_t intact = 0;
  for (std::size_t seed = 0; seed < 4; ++seed) {
    must(session.call(kEcho, pattern(kLarge, seed), {}, [&intact, seed](const Response& response) {
      if (same_bytes(response.payload(), pattern(kLarge, seed))) ++intact;
    }));
  }
  run_until([&] { return intact == 4; });
  CHECK(written_bytes > kLarge / 2);
  CHECK(server->counters().buffers_in_use + client->counters().buffers_in_use == 0);
}

TEST_CASE_METHOD(Cooperation, "a sender never writes to the application's own memory",
                 "[.][cooperative]") {
  Buffer room(contents.size());
  const auto place = [&](const IncomingBody&) { return Destination(room); };
  server->serve(kHold, {});
  server->serve(kHold, [&](Request request) { request.respond(contents); }, {.place_body = place});
  const Body body(contents);
  Buffer response_room(contents.size());
  bool has_ended = false;
  must(session.call(kHold, Bytes(), {.response_buffer = response_room, .body = &body},
                    [&](const Response&) { has_ended = true; }));
  run_until([&] { return has_ended; });
  CHECK((same_bytes(room, contents) && same_bytes(response_room, contents)));
  CHECK(server->counters().direct_transfers + client->counters().direct_transfers == 2);
  CHECK(written_bytes == 0);
}

TEST_CASE_METHOD(Cooperation, "where process_vm_writev is denied, it is tried once",
                 "[.][cooperative]") {
  int tries = 0;
  on_write = [&](Targets, Write) {
    ++tries;
    errno = EPERM;
    return -1;
  };
  for (int call = 0; call < 2; ++call)
    CHECK(same_bytes(contents_of(deliver(session, Body(contents))), contents));
  CHECK((tries == 1 && server->counters().direct_transfers == 2));
  CHECK(client->counters().cooperative_copy_bytes == 0);
}

TEST_CASE_METHOD(Cooperation, "the receiver reads what a sender claimed and did not write",
                 "[.][cooperative]") {
  pause_sender([&](Targets targets, Write write) {
    const ssize_t claimed = write(std::span(targets).first(1));
    poll_server();
    return claimed;
  });
  CHECK(arrives_whole());
  CHECK(server->counters().direct_fallbacks == 0);
}

TEST_CASE_METHOD(Cooperation,
                 "no data is written where the receipt is not mapped, as after an exec",
                 "[.][cooperative]") {
  bool is_untouched = false;
  pause_sender([&](Targets targets, Write write) {
    const Buffer before(data_of(targets).begin(), data_of(targets).end());
    targets[0].iov_base = nullptr;
    const ssize_t result = write(targets);
    is_untouched = same_bytes(data_of(targets), before);
    return result;
  });
  CHECK(is_untouched);
  CHECK(arrives_whole());
}

TEST_CASE_METHOD(Cooperation, "no handler runs while a write may still come", "[.][cooperative]") {
  bool has_run_early = true;
  pause_sender([&](Targets targets, Write write) {
    poll_server();
    has_run_early = !held.empty();
    return write(targets);
  });
  CHECK(!has_run_early);
  CHECK(arrives_whole());
}

TEST_CASE_METHOD(Cooperation,
                 "a paused sender is evicted, and its late write reaches no other call",
                 "[.][cooperative]") {
  reopen({{"max_message_bytes", "4000000"},
          {"receive_budget_bytes", "4000000"},
          {"stall_eviction_ms", "5"}});
  Endpoint second = make_endpoint();
  const Buffer others = pattern(contents.size(), 7);
  pause_sender([&](Targets targets, Write write) {
    const auto call = second.connect(server->address()).call(kHold, others, {}, {});
    eventually([&] { return second.poll(), server->poll(), !call.ok() || !held.empty(); });
    return write(targets);
  });
  REQUIRE(held.size() == 1);
  CHECK(same_bytes(held.front().payload(), others));
  CHECK(server->counters().messages_evicted != 0);
  held.clear();
  CHECK(arrives_whole());
  held.clear();
  run_until([&] { return server->counters().buffers_in_use == 0; });
}

TEST_CASE_METHOD(Cooperation,
                 "a destination outlives its endpoint until a paused sender has written",
                 "[.][cooperative]") {
  std::span<std::byte> destination;
  bool was_kept = false;
  pause_sender([&](Targets targets, Write write) {
    destination = data_of(targets);
    server.reset();
    was_kept = is_mapped(destination);
    return write(targets);
  });
  CHECK(was_kept);
  CHECK(eventually([&] { return !is_mapped(destination); }));
}

TEST_CASE_METHOD(Cooperation, "a sender that is killed during a write holds no memory",
                 "[.][cooperative]") {
  on_write = [](Targets, Write) { return raise(SIGKILL); };
  const std::string address = server->address();
  const pid_t child = fork();
  if (child == 0) {
    Endpoint sender = make_endpoint();
    const Session doomed = sender.connect(address);
    while (doomed.call_and_wait(kHold, contents).cause() == Cause::kRequestDropped) {
    }
    _exit(1);
  }
  // The child is left a zombie meanwhile, so that only its hang-up shows that it has gone.
  run_until([&] { return held.clear(), server->counters().sessions_failed == 1; });
  run_until([&] { return held.clear(), server->counters().buffers_in_use == 0; });
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WTERMSIG(status) == SIGKILL);
}

TEST_CASE_METHOD(Cooperation, "a sender's forked child does not write, since nobody watches it",
                 "[.][cooperative]") {
  bool is_invited = false;
  after_read = [&] { is_invited = true; };
  must(session.call(kHold, contents, {}, {}));
  run_until([&] { return is_invited; });
  const auto does_write = [&] {
    for (int pass = 0; pass < 10; ++pass) client->poll();
    return written_bytes != 0;
  };
  const pid_t child = fork();
  if (child == 0) {
    client->adopt();
    _exit(does_write() ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  // This shows that the invitation was open.
  CHECK(does_write());
}

TEST_CASE_METHOD(Cooperation, "a sender that has hung up on a corrupt ring writes no more",
                 "[.][cooperative]") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const std::array sockets{net::FileDescriptor(ends[0]), net::FileDescriptor(ends[1])};
  const shm::Segment segment = must(shm::to_segment(must(shm::create_segment_file()).mapping));
  shm::Channel sender(segment, shm::Channel::Role::kDialer, ends[0], {});
  const shm::Channel receiver(segment, shm::Channel::Role::kListener, ends[1], {});
  Buffer source = contents;
  Buffer destination(source.size());
  const shm::PeerMemory::LeaseId lease = sender.memory()->acquire_lease().value();
  shm::ShmWrite write(*sender.memory(), lease, std::array{MemoryPiece{source, std::nullopt}});
  const auto invitation = shm::Invitation::issue(receiver.memory(), lease, destination, {});
  REQUIRE(write.write_next() != 0);

  REQUIRE(sender.write({.route = {}, .head = as_bytes("erased"), .body = {}, .hold = {}}));
  segment->to_listener.slots[0].header = shm::SlotHeader{};
  sender.flush(Time());
  REQUIRE(sender.state() == shm::Channel::State::kCorrupt);
  CHECK(write.write_next() == 0);
}

// The next two tests have the system call succeed, as it would if the id had been reused.

TEST_CASE_METHOD(Cooperation, "what is read from a sender that has exited is discarded",
                 "[.][cooperative]") {
  const std::string address = server->address();
  const pid_t child = fork();
  if (child == 0) {
    Endpoint sender = make_endpoint();
    const Body one_read(Bytes(contents).first(100'000));
    sender.connect(address).call_and_wait(kHold, Bytes(), {.body = &one_read});
    _exit(1);
  }
  bool was_read = false;
  after_read = [&] {
    was_read = kill(child, SIGKILL) == 0;
    await_exit(child);
  };
  run_until([&] { return server->counters().sessions_failed == 1; });
  CHECK((was_read && held.empty() && server->counters().direct_transfers == 0));
  waitpid(child, nullptr, 0);
}

TEST_CASE_METHOD(Cooperation, "nothing is written to a receiver that has exited",
                 "[.][cooperative]") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  server->serve(kHold, {});
  server->serve(kHold, [&](Request request) { request.respond(contents); });
  const std::string address = server->address();
  const pid_t child = fork();
  if (child == 0) {
    close(ends[1]);
    // The invitation is open by now. A grandchild keeps the socket, so there is no hang-up.
    after_read = [&] { _exit(fork() == 0 ? static_cast<int>(read(ends[0], ends.data(), 1)) : 0); };
    make_endpoint().connect(address).call_and_wait(kHold, Bytes());
    _exit(1);
  }
  int writes = 0;
  on_write = [&](Targets targets, Write) {
    ++writes;
    await_exit(child);
    return static_cast<ssize_t>(targets[0].iov_len + targets[1].iov_len + targets[2].iov_len);
  };
  int status = 0;
  run_until([&] { return waitpid(child, &status, WNOHANG) == child; });
  poll_server();
  // One write may have begun before the exit.
  CHECK((status == 0 && writes <= 1));
  for (const int end : ends) close(end);
}

}  // namespace
}  // namespace rpc::test::shm_direct
