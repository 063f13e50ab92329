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
#include "lib/endpoint/service_time.h"
#include "lib/endpoint/ticket.h"
#include "lib/memory/access.h"
#include "librpc/request.h"

namespace rpc::detail {

struct QueuedRequest : FairQueueNode {
  QueuedRequest(PeerId peer, Request&& deferred, Time latest_start)
      : FairQueueNode(peer), request(std::move(deferred)), start_by(latest_start) {}

  Ticket& ticket() { return *Access::parts(request).ticket; }
  std::uint64_t cost() const { return service_time->get().count(); }

  /// Each of these two uses the request up, on any thread.
  void run(Handler& with);
  void refuse(const absl::Status& status);

  Request request;
  Time start_by;
  /// What its caller had left when it came.
  Duration timeout{};
  /// How long it will keep a server of the queue that it is in.
  ServiceTime* service_time = nullptr;
  /// For a worker, which cannot look it up.
  std::shared_ptr<Handler> handler;
};

/// Peers get equal shares of its servers' time. It turns away what would be answered too late,
/// judging by the work ahead, and never leaves a server idle to do so.
class RequestQueue {
 public:
  struct Turn {
    std::unique_ptr<QueuedRequest> request;
    /// If not null, the request takes no server, and must be refused with this.
    const absl::Status* refusal = nullptr;
  };

  explicit RequestQueue(std::size_t servers) : servers_(servers) {}
  ~RequestQueue();

  void set_servers(std::size_t servers) { servers_ = servers; }

  bool empty() const { return size_ == 0; }
  /// Whether a new request would start at once.
  bool has_spare_server() const { return busy_servers_ + size_ < servers_; }
  bool has_turn() const { return size_ != 0 && busy_servers_ < servers_; }

  /// The latest that a new request may start, or nothing if it would wait longer than that.
  std::optional<Time> start_by(PeerId peer, Duration service_time, Time deadline, Time now);

  void push(std::unique_ptr<QueuedRequest> request, ServiceTime& service_time);

  /// Gives up the requests that nobody waits for, so that they do not count as work ahead. It looks
  /// only if the endpoint's count of those has grown enough to pay for that.
  std::vector<std::unique_ptr<QueuedRequest>> take_abandoned(std::uint64_t count);

  /// There must be a turn. Unless it is refused, the request has a server until `finish`.
  Turn pop(Time now);
  void finish() { --busy_servers_; }
  void finish_all() { busy_servers_ = 0; }

 private:
  /// It owns them.
  FairQueue<QueuedRequest> waiting_;
  std::size_t size_ = 0;
  std::size_t servers_;
  std::size_t busy_servers_ = 0;
  std::uint64_t abandoned_count_ = 0;
  LoadShedder shedder_;
};

}  // namespace rpc::detail
