// A strict double of libibverbs, to link or preload in its place. Its devices share one lossless
// fabric inside the process. It holds its caller to the rules of the manual pages, including those
// that Soft-RoCE forgives, and ends the process with a failure if a violation goes uncollected.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace fake_verbs {

struct Gid {
  std::uint32_t index = 0;
  /// IPv4 or IPv6.
  std::string address;
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
  std::uint32_t interface_index = 0;
};

struct Port {
  bool is_infiniband = false;
  ibv_port_state state = IBV_PORT_ACTIVE;
  ibv_mtu active_mtu = IBV_MTU_1024;
  std::uint16_t lid = 0;
  bool requires_grh = false;
  /// As `ibv_port_attr` codes them: 25 Gbit/s, one lane.
  std::uint8_t speed = 32;
  std::uint8_t width = 1;
  std::vector<Gid> gids = {};
  std::vector<std::uint16_t> pkeys = {0xffff};
};

/// Which of the newer calls a device has, and the faults that they have there.
enum class Provider : std::uint8_t {
  /// None of them, as bnxt_re and qedr.
  kClassic,
  /// Thread domains, `ibv_wr_*` and extended completion queues.
  kMlx5,
  /// The same, but polling an empty extended queue returns -1 in place of ENOENT.
  kHns,
  /// No thread domains. `ibv_wr_set_sge_list` takes each segment to be as long as the first, and
  /// a window's key reaches all of its region.
  kSoftRoce,
};

struct Device {
  std::string name;
  std::vector<Port> ports;
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  std::uint32_t max_inline_bytes = 256;
  int max_queue_depth = 32768;
  /// Stands for /sys/class/infiniband/NAME.
  std::string sysfs_path = "/nonexistent";
  Provider provider = Provider::kMlx5;
  bool has_windows = true;
  /// How many READs a queue pair can have under way.
  int max_reads = 16;
  std::uint32_t max_message_bytes = 1 << 30;
};

/// A port whose only GID is RoCE v2 at `address`.
Port roce_port(const std::string& address);
Port infiniband_port(std::uint16_t lid);

/// Replaces the devices and clears all else. Nothing may be open. Until it is called there are
/// fake_roce0 and fake_ib0, which are `kClassic`, and fake_roce1 and fake_ib1.
void install(std::vector<Device> devices);

/// Changes a port, and tells each context that has its device open.
void change_port(const std::string& device, int number, ibv_event_type event,
                 const std::function<void(Port&)>& change);

/// Puts the device's queue pairs in the error state, and raises `event`.
void break_queue_pairs(const std::string& device, ibv_event_type event);

/// The same for its reliable queue pairs alone, with IBV_EVENT_QP_FATAL.
void break_reliable_pairs(const std::string& device);

/// While on, a READ stops when it has written half of its bytes.
void stall_reads(bool on);

/// Makes this memory fail to register as a read-only mapping does on Linux.
void set_read_only(std::span<const std::byte> memory);

/// While on, sends stay in their queues, and their memory is read only afterwards.
void stall_sends(bool on);
/// The same, until so many more polls have returned.
void stall_sends_for_polls(int polls);

/// Completes the next send with an error, and stops its queue pair.
void fail_next_send(ibv_wc_status status);

/// While on, `ibv_create_ah` for this GID waits. It then fails if `then_fail`.
void block_address_handles(const std::string& address, bool on, bool then_fail = false);

/// While on, the fabric sets CE on packets that carry ECT.
void mark_congestion(bool on);

/// Makes one call fail with `error`: the one after `skipped` others. A non-empty `function` counts
/// only calls of that name; "ibv_post_send" and "ibv_poll_cq" stand for their extended forms too.
void fail_call(const std::string& function, int error, int skipped = 0);
/// Whether that call is still to come.
bool is_failure_pending();

struct Counts {
  /// Lists of sends, and of receives.
  std::uint64_t doorbells = 0;
  std::uint64_t receive_posts = 0;
  std::uint64_t sends = 0;
  std::uint64_t inline_sends = 0;
  std::uint64_t send_completions = 0;
  /// Lists of sends and polls for which a real provider would take a lock.
  std::uint64_t locks = 0;
  std::uint64_t address_handles_made = 0;
  std::uint64_t regions_made = 0;
  std::uint64_t reliable_pairs_made = 0;
  /// Polls of a completion queue that a reliable queue pair uses.
  std::uint64_t reliable_polls = 0;
  /// READs that succeeded, that were refused access, and that nobody answered.
  std::uint64_t reads = 0;
  std::uint64_t refused_reads = 0;
  std::uint64_t unanswered_reads = 0;
  /// What is open now.
  std::int64_t reliable_pairs = 0;
  std::int64_t bound_windows = 0;
  std::int64_t address_handles = 0;
  std::int64_t objects = 0;
};
Counts counts();

/// The address handle of the last send.
ibv_ah_attr last_destination();

/// The rules that were broken since the last call.
std::vector<std::string> take_violations();

}  // namespace fake_verbs
