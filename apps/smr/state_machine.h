// The state that every replica computes from the log.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <string>
#include <tuple>

#include "apps/smr/methods.h"

namespace apps::smr {

class StateMachine {
 public:
  /// Returns the value that a get found, or null. The pointer is valid until the next command.
  const std::string* apply(const Command& command);

  std::size_t size() const { return values_.size(); }

  /// Encodes a snapshot, which `FieldCodec` can decode.
  std::string encode() const;

  static auto fields(auto& self) {
    return std::tie(self.values_, self.recent_writers_, self.older_writers_);
  }

 private:
  using LastSequences = absl::btree_map<std::uint64_t, std::uint64_t>;

  bool is_new(const Command& put);

  absl::btree_map<std::string, std::string> values_;
  /// Each writer's last sequence number, in two generations. When the recent one is full it
  /// replaces the older one, so that long-gone writers are forgotten and memory stays bounded.
  LastSequences recent_writers_;
  LastSequences older_writers_;
};

}  // namespace apps::smr
