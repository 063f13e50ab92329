#include "transports/verbs/device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/diagnostics/host_checks.h"
#include "lib/net/system_error.h"
#include "transports/verbs/port.h"

namespace rpc::verbs {
namespace {

// Before Linux 5.12, after a fork the parent gets a copy of each page that it writes, while the
// device keeps using the original. ibv_fork_init prevents that only if it is called before the
// process's first registration, which a library cannot ensure. MADV_DONTFORK works at any time.
void set_inherited(void* memory, std::size_t size, bool is_inherited) {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return;
  // Partial pages at either end are skipped, since the child may need their other contents.
  const std::uintptr_t page_mask = getpagesize() - 1;
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  const std::uintptr_t first = (start + page_mask) & ~page_mask;
  const std::uintptr_t end = (start + size) & ~page_mask;
  if (first >= end) return;
  madvise(reinterpret_cast<void*>(first), end - first, is_inherited ? MADV_DOFORK : MADV_DONTFORK);
}

void note_event(const ibv_async_event& event, std::uint8_t port_number, DeviceEvents& events) {
  const auto note_failure = [&] {
    events.failure = detail::concat("the device reported: ", ibv_event_type_str(event.event_type));
  };
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      events.is_fatal = true;
      [[fallthrough]];
    case IBV_EVENT_CQ_ERR:
      note_failure();
      break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      // A peer can cause these on a reliable queue pair, by a READ outside its memory windows.
      if (event.element.qp->qp_type == IBV_QPT_RC) {
        events.broken_pairs.push_back(event.element.qp->qp_num);
      } else {
        note_failure();
      }
      break;
    case IBV_EVENT_PORT_ERR:
      if (event.element.port_num == port_number) events.failure = "the port went down";
      break;
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      if (event.element.port_num == port_number) events.port_changed = true;
      break;
    default:
      break;
  }
}

}  // namespace

void Deregister::operator()(ibv_mr* region) const {
  void* const memory = region->addr;
  const std::size_t size = region->length;
  ibv_dereg_mr(region);
  set_inherited(memory, size, true);
}

absl::StatusOr<std::shared_ptr<Device>> Device::open(const std::string& name) {
  absl::StatusOr<Owned<ibv_context>> context = open_context(name);
  if (!context.ok()) return context.status();
  if (absl::Status made = make_non_blocking((*context)->async_fd); !made.ok()) return made;
  Owned<ibv_pd> domain(ibv_alloc_pd(context->get()));
  if (domain == nullptr) {
    const int error = errno;
    return net::system_error(error, "cannot allocate a protection domain on " + name);
  }
  return std::make_shared<Device>(*std::move(context), std::move(domain));
}

// Most providers have no thread domains, and mlx5 has none left once its doorbell pages run out.
Device::Device(Owned<ibv_context> context, Owned<ibv_pd> domain)
    : context_(std::move(context)), domain_(std::move(domain)) {
  ibv_td_init_attr thread_attributes{};
  thread_domain_.reset(ibv_alloc_td(context_.get(), &thread_attributes));
  if (thread_domain_ == nullptr) return;
  ibv_parent_domain_init_attr attributes{};
  attributes.pd = domain_.get();
  attributes.td = thread_domain_.get();
  parent_domain_.reset(ibv_alloc_parent_domain(context_.get(), &attributes));
}

MemoryRegion Device::register_memory(std::span<std::byte> memory, unsigned access) const {
  // Devices without relaxed ordering ignore that flag.
  MemoryRegion region(
      ibv_reg_mr(domain(), memory.data(), memory.size(), access | IBV_ACCESS_RELAXED_ORDERING));
  if (region != nullptr) set_inherited(memory.data(), memory.size(), false);
  return region;
}

Owned<ibv_mr> Device::register_for_window(std::span<std::byte> memory) const {
  return Owned<ibv_mr>(ibv_reg_mr(domain(), memory.data(), memory.size(),
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_RELAXED_ORDERING));
}

DeviceEvents Device::take_events(std::uint8_t port_number) const {
  DeviceEvents events;
  for (ibv_async_event event{}; ibv_get_async_event(context(), &event) == 0;) {
    note_event(event, port_number, events);
    ibv_ack_async_event(&event);
  }
  if (errno == EIO) events = {.failure = "the device was removed", .is_fatal = true};
  return events;
}

absl::Status make_non_blocking(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0) return absl::OkStatus();
  return net::system_error(errno, "cannot make an event descriptor non-blocking");
}

absl::Status pinning_error(int error, std::string_view action, std::size_t needed_bytes) {
  const std::optional<std::int64_t> limit = detail::memlock_limit_bytes();
  // The kernel says EPERM for a limit of zero.
  if (!limit || (error != ENOMEM && error != EPERM)) return net::system_error(error, action);
  return net::system_error(
      error, action,
      detail::concat(
          "the memlock limit is ", *limit, " bytes, and this needs about ", needed_bytes,
          " beside what the process has pinned already; raise it with: ", detail::kMemlockFix));
}

}  // namespace rpc::verbs
