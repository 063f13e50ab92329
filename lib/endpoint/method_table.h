// The table of the methods that an endpoint serves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/branch.h"
#include "lib/endpoint/request_queue.h"
#include "lib/endpoint/service_time.h"
#include "lib/stats/request_tally.h"
#include "librpc/endpoint.h"

namespace rpc::detail {

/// The state of one method. It lives as long as the endpoint, even if its handler is replaced or
/// removed.
struct ServedMethod {
  static constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

  /// Whether the handler has been measured to be so quick that queueing would add much to its cost.
  bool is_quick() const {
    return runs_until_quick == 0 && run_time.get() < std::chrono::microseconds(2);
  }

  /// Adds a response's size to `response_bytes`; pass 0 for a short response. The average rises
  /// quickly, since an underestimate admits requests whose responses then fail for lack of memory.
  void count_response(std::size_t bytes) {
    response_bytes = bytes > response_bytes ? (response_bytes + bytes + 1) / 2
                                            : (7 * response_bytes + bytes) / 8;
  }

  /// Null if the method has been removed.
  std::shared_ptr<Handler> handler;
  /// Null if request bodies are received into the buffer pool.
  std::shared_ptr<const BodyPlacer> placer;
  bool on_workers = false;
  bool is_limited = false;
  bool was_replaced = false;
  /// How many more timed runs are needed before the handler can count as quick. A long run restarts
  /// the count.
  std::uint8_t runs_until_quick = 0;
  ServiceTime run_time;
  /// A moving average of the sizes of the method's responses.
  std::size_t response_bytes = 0;

  /// Enforces `max_concurrency`, which is its number of servers. A request occupies a server until
  /// it is answered, and `answer_time` estimates how long that takes.
  RequestQueue gate{kUnlimited};
  ServiceTime answer_time;

  RequestTally tally;
  /// The name given with the handler. Serving the same id under another name is an error, and not a
  /// replacement.
  std::string name;
};

class MethodTable {
 public:
  /// Lets a quick inline handler run `runs_left` more times without touching its ServedMethod or
  /// reading the clock.
  struct FastPath {
    Handler* handler = nullptr;
    std::uint32_t runs_left = 0;
  };

  ServedMethod& add(MethodId method) {
    size_ = std::max(size_, method + 1U);
    suspend_fast_paths(is_suspended_);
    fast_paths_.resize(size_);
    methods_.resize(size_);
    if (methods_[method] == nullptr) methods_[method] = std::make_unique<ServedMethod>();
    return *methods_[method];
  }

  /// The method must have been added.
  ServedMethod& at(MethodId method) const { return *methods_[method]; }

  /// Returns null unless the method has a handler.
  ServedMethod* find(MethodId method) const {
    ServedMethod* const served = method < size_ ? methods_[method].get() : nullptr;
    return served != nullptr && served->handler != nullptr ? served : nullptr;
  }

  void suspend_fast_paths(bool is_suspended) {
    is_suspended_ = is_suspended;
    fast_path_limit_ = is_suspended ? 0 : size_;
  }
  bool has_fast_path(MethodId method) const {
    return usually(method < fast_path_limit_) && usually(fast_paths_[method].runs_left != 0);
  }
  /// Counts one fast-path run, and returns the handler. Requires `has_fast_path(method)`.
  Handler& use_fast_path(MethodId method) {
    FastPath& fast_path = fast_paths_[method];
    --fast_path.runs_left;
    return *fast_path.handler;
  }
  /// Allows the next `runs` requests to take the fast path. The method must have been added.
  void set_fast_path(MethodId method, std::uint32_t runs) {
    FastPath& fast_path = fast_paths_[method];
    at(method).tally.expect_inline_answers(std::int64_t{runs} - fast_path.runs_left);
    fast_path = {at(method).handler.get(), runs};
  }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been added. `running` is the method
  /// whose inline handler has yet to answer, if any.
  template <typename Visit>
  void for_each_outcome(std::optional<MethodId> running, Visit visit) const {
    for (std::uint32_t method = 0; method < size_; ++method) {
      if (methods_[method] == nullptr) continue;
      const std::int64_t unanswered = fast_paths_[method].runs_left + (running == method ? 1 : 0);
      visit(static_cast<MethodId>(method), methods_[method]->tally.snapshot(unanswered));
    }
  }

 private:
  std::uint32_t size_ = 0;
  /// `size_`, or 0 while suspended, so that one comparison checks both.
  std::uint32_t fast_path_limit_ = 0;
  bool is_suspended_ = false;
  std::vector<FastPath> fast_paths_;
  std::vector<std::unique_ptr<ServedMethod>> methods_;
};

}  // namespace rpc::detail
