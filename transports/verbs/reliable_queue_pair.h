// A reliable-connected (RC) queue pair, through which one endpoint reads from another.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <infiniband/verbs.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "lib/base/list.h"
#include "librpc/transport.h"
#include "transports/verbs/address.h"
#include "transports/verbs/completion_queue.h"
#include "transports/verbs/device.h"
#include "transports/verbs/direct_messages.h"

namespace rpc::verbs {

class ReliableQueuePair;

/// The local port, as reliable queue pairs use it.
struct ReliablePort {
  const Device* device = nullptr;
  ibv_comp_channel* channel = nullptr;
  /// Every address attribute except the peer's address.
  ibv_ah_attr path{};
  std::uint16_t pkey_index = 0;
  ibv_mtu mtu = IBV_MTU_256;
  /// How many READs may be under way on a queue pair, in either direction.
  std::uint8_t max_reads = 0;
  std::uint32_t max_read_bytes = 0;
  /// False if the device lets a memory window's rkey access the whole memory region.
  bool checks_window_bounds = true;
};

/// What the reliable queue pairs of one endpoint share.
struct ReliableContext {
  ReliablePort port;
  /// The queue pairs with outstanding work requests. Only these need polling.
  detail::List<ReliableQueuePair, ReliableQueuePair> busy;
  /// The regions that the device can neither write nor bind a window to.
  absl::flat_hash_set<MemoryKey> read_only_keys;
  std::function<void()> report_progress;
};

/// Work requests are numbered from 1, and complete in order. Any error closes the queue pair
/// permanently. It has its own completion queue, so that none of its completions can outlive it.
class ReliableQueuePair : public detail::ListNode<ReliableQueuePair> {
 public:
  /// Further work requests wait in `work_`.
  static constexpr std::uint32_t kSendQueueDepth = 64;

  ReliableQueuePair(ReliableContext& context, const PeerHost& peer, Generation generation)
      : context_(context), peer_(peer), generation_(generation) {}
  /// Call `close` first.
  virtual ~ReliableQueuePair() = default;

  bool is_open() const { return pair_ != nullptr; }
  bool is_busy() const { return !work_.empty(); }
  bool has_completed(std::uint64_t request) const { return completed_ >= request; }
  /// Zero once it is closed.
  std::uint32_t qp_number() const { return is_open() ? pair_->qp_num : 0; }

  virtual void poll();
  /// Makes the completion channel readable at the next completion.
  void request_notification();
  /// When this returns, the device accesses no more memory for this queue pair.
  virtual void close();

  /// Adds to the time since the last activity, and returns the total.
  Duration add_quiet_time(Duration time) { return quiet_time_ += time; }
  void note_activity() { quiet_time_ = {}; }
  /// The size of the oldest outstanding work request. Requires `is_busy()`.
  std::uint32_t awaited_bytes() const { return work_.front().segment.length; }

 protected:
  struct Remote {
    std::uint32_t qp_number = 0;
    std::uint32_t first_psn = 0;
    ibv_mtu mtu = IBV_MTU_256;
    std::uint8_t max_reads = 0;
  };

  /// Each returns false if it fails. `access` is what the peer may do.
  bool create(unsigned access);
  /// Requires `!is_busy()`. Reconnecting drops the earlier peer, and keeps the queue pair's number.
  bool connect(const Remote& remote);

  /// Returns the work request's number. `flush` posts it, and closes the queue pair on error.
  std::uint64_t enqueue(const ibv_send_wr& request, const ibv_sge& segment = {});
  void flush();
  /// Moves the queue pair to the error state, so that the device starts no more work requests.
  void stop();

  ReliableContext& context() const { return context_; }
  Generation generation() const { return generation_; }

 private:
  struct WorkRequest {
    ibv_send_wr request;
    ibv_sge segment;
  };

  bool modify_state(ibv_qp_state state, ibv_qp_attr attributes = {}, int fields = 0);
  bool initialize();

  ReliableContext& context_;
  PeerHost peer_;
  Generation generation_;
  unsigned access_ = 0;
  std::optional<CompletionQueue> completions_;
  Owned<ibv_qp> pair_;

  /// The work requests that have not completed. The first `posted_` have been posted.
  std::deque<WorkRequest> work_;
  std::uint32_t posted_ = 0;
  std::uint64_t completed_ = 0;
  Duration quiet_time_{};
};

}  // namespace rpc::verbs
