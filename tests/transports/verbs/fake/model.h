// The state behind the double. Every entry point holds `World::mutex`.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string_view>

#include "tests/transports/verbs/fake/fake_verbs.h"

namespace fake_verbs {

using RawGid = std::array<std::uint8_t, 16>;
RawGid parse_gid(const std::string& address);

struct ListedDevice : ibv_device {
  Device spec;
};

struct Context : verbs_context {
  Device& spec() const { return static_cast<ListedDevice*>(context.device)->spec; }

  std::deque<ibv_async_event> events;
  int children = 0;
};

inline Context& own(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }

struct ThreadDomain : ibv_td {
  int children = 0;
};

struct Domain : ibv_pd {
  /// A parent domain has both.
  Domain* protection = nullptr;
  ThreadDomain* thread = nullptr;
  int children = 0;
};

inline Domain& own(ibv_pd* domain) { return *static_cast<Domain*>(domain); }

struct Channel : ibv_comp_channel {
  std::deque<ibv_cq*> events;
};

struct QueuePair;

struct Region : ibv_mr {
  unsigned access = 0;
  int bound_windows = 0;
};

/// Of type 2. The `rkey` that it inherits is the caller's to keep current.
struct Window : ibv_mw {
  std::uint32_t key = 0;
  /// Null while it is free.
  QueuePair* pair = nullptr;
  ibv_mw_bind_info binding{};
};

struct CompletionQueue : ibv_cq_ex {
  struct Entry {
    ibv_wc completion;
    /// For a send: polling it frees the places of `pair` up to `sends`.
    QueuePair* pair;
    std::uint64_t sends;
  };

  std::deque<Entry> entries;
  bool is_armed = false;
  bool is_for_reliable_pair = false;
  int unacknowledged_events = 0;
  int children = 0;

  /// What `ibv_create_cq_ex` was given.
  Domain* parent = nullptr;
  bool is_single_threaded = false;
  /// From `ibv_start_poll` to `ibv_end_poll`.
  std::optional<ibv_wc> current;
};

inline CompletionQueue& own(ibv_cq* queue) {
  return *static_cast<CompletionQueue*>(reinterpret_cast<ibv_cq_ex*>(queue));
}

struct AddressHandle : ibv_ah {
  ibv_ah_attr attributes;
};

/// In its queue from the post until a completion that covers it is polled.
struct Send {
  ibv_send_wr request;
  /// Empty if it is inline.
  std::vector<ibv_sge> segments;
  /// As they were when it was posted. Only a datagram has them.
  std::string bytes;
};

struct Receive {
  std::uint64_t id;
  ibv_sge segment;
};

/// Gathers the requests between `ibv_wr_start` and `ibv_wr_complete`.
struct SendBuilder : ibv_qp_ex {
  QueuePair* pair = nullptr;
  bool is_started = false;
  std::vector<Send> sends;
};

struct QueuePair : ibv_qp {
  Port& port() const { return own(context).spec().ports.at(port_number - 1); }
  /// Memory regions and address handles must be in this one.
  const ibv_pd* protection() const { return own(pd).thread != nullptr ? own(pd).protection : pd; }

  ibv_qp_cap limits;
  int port_number = 0;
  std::uint16_t pkey_index = 0;
  std::uint32_t qkey = 0;
  /// A reliable one's attributes. Its PSNs advance with each READ.
  ibv_qp_attr connection{};
  int bound_windows = 0;
  std::deque<Send> sends;
  /// Counted from the first send ever.
  std::uint64_t freed_sends = 0;
  std::uint64_t executed_sends = 0;
  std::deque<Receive> receives;
  std::optional<SendBuilder> builder;
  int unacknowledged_events = 0;
};

struct Failure {
  std::string function;
  int error = 0;
  int skipped = 0;
};

/// What a test has asked for, and what it can see.
struct Script {
  bool stalls_sends = false;
  bool stalls_reads = false;
  std::span<const std::byte> read_only;
  int polls_until_resumption = 0;
  bool marks_congestion = false;
  ibv_wc_status next_send_status = IBV_WC_SUCCESS;
  std::optional<Failure> failure;
  std::set<RawGid> blocked_gids;
  std::set<RawGid> unreachable_gids;
  Counts counts;
  ibv_ah_attr last_destination{};
};

struct World {
  std::mutex mutex;
  std::condition_variable gids_unblocked;
  std::deque<ListedDevice> devices;
  std::set<Context*> contexts;
  std::map<std::uint32_t, QueuePair*> pairs;
  std::map<std::uint32_t, Region*> regions;
  /// By the upper 24 bits of their keys.
  std::map<std::uint32_t, Window*> windows;
  std::set<const ibv_ah*> handles;
  std::uint32_t next_number = 100;
  Script script;
  std::vector<std::string> violations;
};

World& world();

/// Records a violation of `rule` unless `holds`, which it returns.
bool require(bool holds, std::string_view rule);

/// The error that a test has scheduled for this call, also left in errno; or 0.
int injected_error(std::string_view function);

/// Event descriptors count their events.
int make_event_fd();
void add_event(int fd);
bool take_event(int fd);

void raise_event(Context& context, const ibv_async_event& event);
/// Whether `event.element` is a queue pair.
bool names_pair(const ibv_async_event& event);
void execute_sends(QueuePair& pair);
void enter_error_state(QueuePair& pair);
void set_data_path(ibv_context_ops& operations);
void set_extended_calls(CompletionQueue& queue, std::uint64_t fields);
void set_extended_calls(SendBuilder& builder);

/// The data path under both its forms. The caller holds the mutex.
int post_sends(QueuePair& pair, ibv_send_wr* request, ibv_send_wr** refused);
int take_completions(CompletionQueue& queue, int room, ibv_wc* completions);

/// Whether the segment lies in a region that the pair may use, and that has all of `access`.
bool is_registered(const QueuePair& pair, const ibv_sge& segment, unsigned access = 0);
/// Whether a packet that `from` sends along `path` arrives at the port of `to`, in its partition.
bool has_path(const QueuePair& from, const ibv_ah_attr& path, const QueuePair& to);

/// What differs for a reliable queue pair.
int modify_reliable(QueuePair& pair, const ibv_qp_attr& attributes, int fields);
bool is_valid_on_reliable(const QueuePair& pair, const ibv_send_wr& request);
/// Nothing while it is stalled.
std::optional<ibv_wc_status> execute_on_reliable(QueuePair& pair, const Send& send);
void unbind(Window& window);

/// Whether a send whose completion has not been polled matches `uses`.
bool is_in_use(const std::function<bool(const Send&)>& uses);

}  // namespace fake_verbs
