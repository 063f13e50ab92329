// The addresses that a handshake tries.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/packet/link_context.h"

namespace rpc::detail {

/// Races the addresses of a name, much as in Happy Eyeballs (RFC 8305): the first has a head start,
/// and the first to answer wins. Indexes are stable until then.
class Candidates {
 public:
  struct Candidate {
    std::string address;
    /// Empty until the candidate has entered the race and been resolved.
    std::optional<Route> route = {};
    bool wants_hello = false;
  };

  /// Looks `name` up again, resolves the candidates in the race, and sets `wants_hello` on each
  /// that has a route. An error means that none is reachable.
  absl::Status refresh(LinkContext& context, std::string_view name);

  /// Ends the race. The winner's index is then 0.
  void choose(std::size_t index);

  /// Follow a Redirect, or undo it. The winner then has no route until the next `refresh`.
  void move_to_port(std::uint16_t port);
  void move_back();

  /// Empty while the name is being looked up.
  std::span<Candidate> all() { return candidates_; }
  std::span<const Candidate> all() const { return candidates_; }

  /// The route of the first candidate that has one.
  std::optional<Route> route() const;

  /// Lists the addresses that were tried, other than `name` itself, for an error message.
  std::string describe(std::string_view name) const;

 private:
  static constexpr std::size_t kMaxCandidates = 64;
  static constexpr Duration kHeadStart = std::chrono::milliseconds(20);

  void add(std::span<const std::string> addresses);

  std::vector<Candidate> candidates_;
  /// The winner's address before the Redirect.
  std::string first_address_;
  Time started_at_ = kNever;
  bool has_chosen_ = false;
};

}  // namespace rpc::detail
