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

/// The addresses of a name race, much as in Happy Eyeballs (RFC 8305): the first has a head start,
/// and the first to answer is kept. A candidate keeps its index until then.
class Candidates {
 public:
  struct Candidate {
    std::string address;
    /// Nothing until it is in the race and has been resolved.
    std::optional<Route> route = {};
    bool wants_hello = false;
  };

  /// Looks `name` up again, resolves the candidates that are in the race, and has each that has a
  /// route want a Hello. An error means that none can be reached.
  absl::Status refresh(LinkContext& context, std::string_view name);

  /// Ends the race. The winner's index is then 0.
  void choose(std::size_t index);

  /// Each moves the winner, which then has no route until the next `refresh`.
  void move_to_port(std::uint16_t port);
  void move_back();

  /// Empty while the name is being looked up.
  std::span<Candidate> all() { return candidates_; }
  std::span<const Candidate> all() const { return candidates_; }

  /// That of the best candidate that has one.
  std::optional<Route> route() const;

  /// For a message: the addresses that were tried, if `name` was not itself the only one.
  std::string describe(std::string_view name) const;

 private:
  static constexpr std::size_t kMaxCandidates = 64;
  static constexpr Duration kHeadStart = std::chrono::milliseconds(20);

  void add(std::span<const std::string> addresses);

  std::vector<Candidate> candidates_;
  /// Where the winner was before it moved.
  std::string first_address_;
  Time started_at_ = kNever;
  bool has_chosen_ = false;
};

}  // namespace rpc::detail
