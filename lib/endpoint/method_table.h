// The methods of a server.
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

/// It lasts as long as the endpoint, through changes of its handler.
struct ServedMethod {
  static constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

  /// Whether its handler has proved so quick that queueing would cost a good part of it.
  bool is_quick() const {
    return runs_to_time == 0 && run_time.get() < std::chrono::microseconds(2);
  }

  /// A short one counts as nothing. The average rises quickly, since too low a one loses responses.
  void count_response(std::size_t bytes) {
    response_bytes = bytes > response_bytes ? (response_bytes + bytes + 1) / 2
                                            : (7 * response_bytes + bytes) / 8;
  }

  /// Null if it has been removed.
  std::shared_ptr<Handler> handler;
  /// Null if its bodies go to the pool.
  std::shared_ptr<const BodyPlacer> placer;
  bool on_workers = false;
  bool is_limited = false;
  bool was_replaced = false;
  /// How many more runs, none of them long, it takes to prove quick.
  std::uint8_t runs_to_time = 0;
  ServiceTime run_time;
  /// A moving average of its responses' sizes.
  std::size_t response_bytes = 0;

  /// Has `max_concurrency` servers. A request keeps one until it is answered, for `answer_time`.
  RequestQueue gate{kUnlimited};
  ServiceTime answer_time;

  RequestTally tally;
  /// As given with the handler. A handler with another name is a collision, not a replacement.
  std::string name;
};

class MethodTable {
 public:
  /// Lets a quick inline handler be run with no look at its method, and no reading of the clock.
  struct Shortcut {
    Handler* handler = nullptr;
    std::uint32_t runs_left = 0;
  };

  ServedMethod& add(MethodId method) {
    size_ = std::max(size_, method + 1U);
    shortcuts_.resize(size_);
    methods_.resize(size_);
    if (methods_[method] == nullptr) methods_[method] = std::make_unique<ServedMethod>();
    return *methods_[method];
  }

  /// The method must have been added.
  ServedMethod& at(MethodId method) const { return *methods_[method]; }

  /// Null unless it has a handler.
  ServedMethod* find(MethodId method) const {
    ServedMethod* const served = method < size_ ? methods_[method].get() : nullptr;
    return served != nullptr && served->handler != nullptr ? served : nullptr;
  }

  bool has_shortcut(MethodId method) const {
    return usually(method < size_) && usually(shortcuts_[method].runs_left != 0);
  }
  /// It must have one.
  Handler& take_shortcut(MethodId method) {
    Shortcut& shortcut = shortcuts_[method];
    --shortcut.runs_left;
    return *shortcut.handler;
  }
  /// The method must have been added.
  void set_shortcut(MethodId method, std::uint32_t runs) {
    Shortcut& shortcut = shortcuts_[method];
    at(method).tally.expect_inline_answers(std::int64_t{runs} - shortcut.runs_left);
    shortcut = {at(method).handler.get(), runs};
  }

  /// Calls `visit(MethodId, Outcomes)` for each method that has been added. `running` is the one
  /// whose inline handler has yet to answer, if any.
  template <typename Visit>
  void for_each_outcome(std::optional<MethodId> running, Visit visit) const {
    for (std::uint32_t method = 0; method < size_; ++method) {
      if (methods_[method] == nullptr) continue;
      const std::int64_t unanswered = shortcuts_[method].runs_left + (running == method ? 1 : 0);
      visit(static_cast<MethodId>(method), methods_[method]->tally.snapshot(unanswered));
    }
  }

 private:
  std::uint32_t size_ = 0;
  std::vector<Shortcut> shortcuts_;
  std::vector<std::unique_ptr<ServedMethod>> methods_;
};

}  // namespace rpc::detail
