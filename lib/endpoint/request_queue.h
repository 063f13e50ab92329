// Where requests wait for a worker, for the loop, or for their method's max_concurrency.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lib/base/fair_queue.h"
#include "lib/base/load_shedder.h"
#include "lib/endpoint/request_state.h"
#include "lib/endpoint/service_time.h"
#include "lib/memory/access.h"
#include "librpc/request.h"

namespace rpc::detail {

struct QueuedRequest : FairQueueNode {
  QueuedRequest(PeerId peer, Request&& deferred, Time latest_start)
      : FairQueueNode(peer), request(std::move(deferred)), start_by(latest_start) {}

  RequestState& state() { return *Access::parts(request).state; }
  std::uint64_t cost() const { return service_time->get().count(); }

  /// `run` and `refuse` both consume the request, and may be called on any thread.
  void run(Handler& with);
  void refuse(const absl::Status& status);

  Request request;
  Time start_by;
  /// The time that was left until the deadline when the request arrived.
  Duration timeout{};
  /// An estimate of how long the request will occupy a server of its current queue.
  ServiceTime* service_time = nullptr;
  /// Set for a request that runs on a worker, since a worker cannot read the method table.
  std::shared_ptr<Handler> handler;
};

/// A fair queue in front of a number of servers, in the sense of queueing theory: workers, the
/// loop, or units of `max_concurrency`. Peers get equal shares of the servers' time. The queue
/// sheds requests that the work ahead would make late, but never leaves a server idle to do so.
class RequestQueue {
 public:
  struct Dequeued {
    std::unique_ptr<QueuedRequest> request;
    /// If not null, the request occupies no server, and must be refused with this status.
    const absl::Status* refusal = nullptr;
  };

  explicit RequestQueue(std::size_t servers) : servers_(servers) {}
  ~RequestQueue();

  void set_servers(std::size_t servers) { servers_ = servers; }

  bool empty() const { return size_ == 0; }
  /// Whether a new request would start at once.
  bool has_spare_server() const { return busy_servers_ + size_ < servers_; }
  bool can_pop() const { return size_ != 0 && busy_servers_ < servers_; }

  /// Returns the latest time at which a new request may start, or nothing if it is expected to wait
  /// longer than that and should be shed.
  std::optional<Time> start_by(PeerId peer, Duration service_time, Time deadline, Time now);

  void push(std::unique_ptr<QueuedRequest> request, ServiceTime& service_time);

  /// Removes and returns the abandoned requests, so that they do not count as work ahead. `count`
  /// is the endpoint's total of abandoned requests. The queue is scanned only when that total has
  /// grown enough to amortize the scan.
  std::vector<std::unique_ptr<QueuedRequest>> take_abandoned(std::uint64_t count);

  /// Removes the next request. Requires `can_pop()`. Unless it is refused, the request occupies a
  /// server until `finish`.
  Dequeued pop(Time now);
  void finish() { --busy_servers_; }
  void finish_all() { busy_servers_ = 0; }

 private:
  /// The queue owns these requests, although the container is intrusive.
  FairQueue<QueuedRequest> waiting_;
  std::size_t size_ = 0;
  std::size_t servers_;
  std::size_t busy_servers_ = 0;
  std::uint64_t abandoned_count_ = 0;
  LoadShedder shedder_;
};

}  // namespace rpc::detail
