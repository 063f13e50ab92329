// The payloads of --verify, in which every byte follows from a tag that names the call.
#pragma once

#include <librpc/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>

namespace rpc::bench {

/// Identifies a call by its caller's thread and its sequence number towards one target.
struct CallTag {
  static constexpr int kNumberBits = 48;

  static CallTag of(int caller, std::uint64_t number) {
    return {static_cast<std::uint64_t>(caller) << kNumberBits | number};
  }

  /// The tag of this request's response.
  CallTag answer() const { return {~bits}; }

  std::uint64_t bits = 0;
};

/// The pattern starts with the tag. A payload that is too short for one gets the pattern of tag 0.
void write_pattern(std::span<std::byte> payload, CallTag tag);
bool has_pattern(Bytes payload, CallTag tag);

/// Returns nothing if the payload is too short to hold a tag.
std::optional<CallTag> tag_in(Bytes payload);

/// Remembers which requests have run. Its memory grows only with how far they are reordered.
class DuplicateDetector {
 public:
  /// Returns false if the tag was recorded before.
  bool record(CallTag tag);

 private:
  struct Numbers {
    /// Every number below this has been seen.
    std::uint64_t floor = 0;
    std::set<std::uint64_t> above;
  };

  std::unordered_map<std::uint64_t, Numbers> callers_;
};

}  // namespace rpc::bench
