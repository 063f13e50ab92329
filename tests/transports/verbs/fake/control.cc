// What tests tell the double, and ask of it.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/transports/verbs/fake/model.h"

namespace fake_verbs {
namespace {

void list_devices(World& into, std::vector<Device> devices) {
  into.devices.clear();
  for (Device& spec : devices) {
    ListedDevice& device = into.devices.emplace_back();
    spec.name.copy(device.name, sizeof(device.name) - 1);
    spec.sysfs_path.copy(device.ibdev_path, sizeof(device.ibdev_path) - 1);
    device.transport_type = spec.transport;
    device.spec = std::move(spec);
  }
}

[[gnu::destructor]] void fail_on_uncollected_violations() {
  const std::vector<std::string> violations = take_violations();
  for (const std::string& rule : violations) std::fprintf(stderr, "fake verbs: %s\n", rule.c_str());
  if (!violations.empty()) std::_Exit(EXIT_FAILURE);
}

}  // namespace

World& world() {
  // Never destroyed, since a detached thread may still use it at exit.
  static World* const kWorld = [] {
    auto* made = new World;
    list_devices(
        *made,
        {{.name = "fake_roce0", .ports = {roce_port("10.1.0.1")}, .provider = Provider::kClassic},
         {"fake_roce1", {roce_port("10.1.0.2")}},
         {.name = "fake_ib0", .ports = {infiniband_port(1)}, .provider = Provider::kClassic},
         {"fake_ib1", {infiniband_port(2)}}});
    return made;
  }();
  return *kWorld;
}

RawGid parse_gid(const std::string& address) {
  RawGid gid{};
  const std::string text = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  if (inet_pton(AF_INET6, text.c_str(), gid.data()) != 1) std::abort();
  return gid;
}

bool require(bool holds, std::string_view rule) {
  if (!holds) world().violations.emplace_back(rule);
  return holds;
}

int injected_error(std::string_view function) {
  std::optional<Failure>& failure = world().script.failure;
  if (!failure || (!failure->function.empty() && failure->function != function)) return 0;
  if (failure->skipped-- > 0) return 0;
  return errno = std::exchange(failure, std::nullopt)->error;
}

int make_event_fd() { return eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC); }

void add_event(int fd) { eventfd_write(fd, 1); }

bool take_event(int fd) {
  pollfd waiter{.fd = fd, .events = POLLIN, .revents = 0};
  eventfd_t count = 0;
  if (poll(&waiter, 1, 0) == 1) return eventfd_read(fd, &count) == 0;
  require((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0, "waiting for an event would block");
  errno = EAGAIN;
  return false;
}

void raise_event(Context& context, const ibv_async_event& event) {
  context.events.push_back(event);
  add_event(context.context.async_fd);
}

bool names_pair(const ibv_async_event& event) {
  return event.event_type == IBV_EVENT_QP_FATAL || event.event_type == IBV_EVENT_QP_ACCESS_ERR;
}

Port roce_port(const std::string& address) { return {.gids = {{0, address}}}; }

Port infiniband_port(std::uint16_t lid) {
  return {.is_infiniband = true,
          .active_mtu = IBV_MTU_4096,
          .lid = lid,
          .gids = {{0, "fe80::2:" + std::to_string(lid), IBV_GID_TYPE_IB}}};
}

void install(std::vector<Device> devices) {
  const std::lock_guard lock(world().mutex);
  if (!require(world().script.counts.objects == 0, "objects were left open")) return;
  world().script = {};
  list_devices(world(), std::move(devices));
}

void change_port(const std::string& device, int number, ibv_event_type event,
                 const std::function<void(Port&)>& change) {
  const std::lock_guard lock(world().mutex);
  for (ListedDevice& listed : world().devices) {
    if (listed.spec.name == device) change(listed.spec.ports.at(number - 1));
  }
  for (Context* context : world().contexts) {
    if (context->spec().name == device) raise_event(*context, {{.port_num = number}, event});
  }
}

void break_queue_pairs(const std::string& device, ibv_event_type event) {
  const std::lock_guard lock(world().mutex);
  for (const auto& [number, pair] : world().pairs) {
    Context& context = own(pair->context);
    if (context.spec().name != device) continue;
    enter_error_state(*pair);
    raise_event(context, {{.qp = event == IBV_EVENT_QP_FATAL ? pair : nullptr}, event});
  }
}

void break_reliable_pairs(const std::string& device) {
  const std::lock_guard lock(world().mutex);
  for (const auto& [number, pair] : world().pairs) {
    Context& context = own(pair->context);
    if (context.spec().name != device || pair->qp_type != IBV_QPT_RC) continue;
    enter_error_state(*pair);
    execute_sends(*pair);
    raise_event(context, {{.qp = pair}, IBV_EVENT_QP_FATAL});
  }
}

void stall_reads(bool on) {
  const std::lock_guard lock(world().mutex);
  world().script.stalls_reads = on;
  for (const auto& [number, pair] : world().pairs) execute_sends(*pair);
}

void set_read_only(std::span<const std::byte> memory) {
  const std::lock_guard lock(world().mutex);
  world().script.read_only = memory;
}

void stall_sends(bool on) {
  const std::lock_guard lock(world().mutex);
  world().script.stalls_sends = on;
  for (const auto& [number, pair] : world().pairs) execute_sends(*pair);
}

void stall_sends_for_polls(int polls) {
  const std::lock_guard lock(world().mutex);
  world().script.stalls_sends = true;
  world().script.polls_until_resumption = polls;
}

void fail_next_send(ibv_wc_status status) {
  const std::lock_guard lock(world().mutex);
  world().script.next_send_status = status;
}

void block_address_handles(const std::string& address, bool on, bool then_fail) {
  const std::lock_guard lock(world().mutex);
  Script& script = world().script;
  const RawGid gid = parse_gid(address);
  script.blocked_gids.erase(gid);
  script.unreachable_gids.erase(gid);
  if (on) script.blocked_gids.insert(gid);
  if (then_fail) script.unreachable_gids.insert(gid);
  world().gids_unblocked.notify_all();
}

void mark_congestion(bool on) {
  const std::lock_guard lock(world().mutex);
  world().script.marks_congestion = on;
}

void fail_call(const std::string& function, int error, int skipped) {
  const std::lock_guard lock(world().mutex);
  world().script.failure = {function, error, skipped};
}

bool is_failure_pending() {
  const std::lock_guard lock(world().mutex);
  return world().script.failure.has_value();
}

Counts counts() {
  const std::lock_guard lock(world().mutex);
  return world().script.counts;
}

ibv_ah_attr last_destination() {
  const std::lock_guard lock(world().mutex);
  return world().script.last_destination;
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(world().mutex);
  return std::exchange(world().violations, {});
}

}  // namespace fake_verbs
