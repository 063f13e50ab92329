// Keeps the addresses of a channel's servers up to date.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "lib/endpoint/event_loop.h"
#include "lib/service/backend.h"
#include "librpc/channel.h"

namespace rpc::detail {

/// Asks the application's resolver, if there is one, and has the transport look up each name. When
/// either fails, it keeps what it had: a server that is running is not lost with DNS.
class TargetList : public std::enable_shared_from_this<TargetList> {
 public:
  /// `on_news` must run none of the application's code.
  TargetList(std::shared_ptr<LoopHandle> loop, Targets targets, Duration interval,
             absl::AnyInvocable<void()> on_news);

  /// Fails if a target that was given as text is malformed.
  absl::Status start();
  /// After it, the application's resolver is not asked again. Any thread.
  void stop() { is_stopped_ = true; }

  /// For when a server is down, and so may have moved.
  void refresh_soon();

  /// In the order of the targets, each once.
  std::vector<ServerAddress> addresses() const;
  /// Why it has none, if it has none.
  absl::Status status() const;

 private:
  struct Name {
    std::string target;
    std::vector<ServerAddress> addresses = {};
    absl::Status error = {};
    bool is_due = true;
  };

  void refresh();
  void refresh_by(Time time);
  void on_update(const absl::StatusOr<std::vector<std::string>>& targets);
  void look_up_names();
  /// Returns whether it has an answer or an error yet.
  bool look_up(Name& name);

  const std::shared_ptr<LoopHandle> loop_;
  const Resolver resolver_;
  const Duration interval_;
  absl::AnyInvocable<void()> on_news_;
  std::vector<Name> names_;
  absl::Status resolver_error_;
  std::atomic<bool> is_stopped_ = false;
  Time refreshed_at_;
  Time refresh_at_ = kNever;
  TimerId refresh_timer_;
  TimerId look_up_timer_;
};

}  // namespace rpc::detail
