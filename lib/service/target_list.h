// Keeps the addresses of a channel's servers up to date.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/endpoint/call_target.h"
#include "lib/endpoint/event_loop.h"
#include "lib/service/backend.h"
#include "lib/service/head_start.h"
#include "librpc/channel.h"

namespace rpc::detail {

/// Calls the application's resolver, if there is one, and has the transport look up each name. When
/// either fails, the previous addresses are kept, so that a DNS outage does not remove running
/// servers.
class TargetList : public std::enable_shared_from_this<TargetList> {
 public:
  /// `on_change` is called when the addresses may have changed. It must not run application code.
  TargetList(std::shared_ptr<LoopHandle> loop, Targets targets, const ChannelOptions& options,
             absl::AnyInvocable<void()> on_change);

  /// Fails if a target that was given as text is malformed.
  absl::Status start();
  /// Stops further calls to the application's resolver. Any thread.
  void stop() { is_stopped_ = true; }
  void set_lender(Lender& lender) { lender_ = &lender; }

  /// Refreshes the list early, but at most once a second. It is used when a server is down, and so
  /// may have moved.
  void refresh_soon();

  /// Returns the addresses in the order of the targets, without duplicates.
  const std::vector<ServerAddress>& addresses() const { return addresses_; }
  /// Returns why there are no addresses. It is meaningful only while the list is empty.
  absl::Status status() const;
  /// Whether an empty list will stay so: every target is malformed, or the resolver was stopped
  /// before it had been called.
  bool is_hopeless() const;

 private:
  struct Name {
    bool is_new() const { return addresses.empty() && error.ok(); }

    std::string target;
    std::vector<ServerAddress> addresses = {};
    absl::Status error = {};
    bool is_due = true;
  };

  void refresh();
  void call_resolver();
  void refresh_by(Time time);
  void on_update(const absl::StatusOr<std::vector<std::string>>& targets);
  void look_up_names();
  void note_change();
  void report_change();
  /// Returns whether the look-up has finished, with addresses or an error.
  bool look_up(Name& name);

  const std::shared_ptr<LoopHandle> loop_;
  const Resolver resolver_;
  Lender* lender_ = nullptr;
  bool has_called_resolver_ = false;
  const Duration interval_;
  /// Whether a call belongs to one server, so that a partial list would send it to the wrong one.
  const bool has_affinity_;
  absl::AnyInvocable<void()> on_change_;
  std::vector<Name> names_;
  std::vector<ServerAddress> addresses_;
  /// Set while `addresses_` is out of date. It bounds the wait for the new names.
  std::optional<HeadStart> unreported_change_;
  absl::Status resolver_error_;
  std::atomic<bool> is_stopped_ = false;
  Time refreshed_at_;
  Time refresh_at_ = kNever;
  TimerId refresh_timer_;
  TimerId look_up_timer_;
};

}  // namespace rpc::detail
