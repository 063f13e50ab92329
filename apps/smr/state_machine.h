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
  /// Returns the value that a get found. It lasts until the next command.
  const std::string* apply(const Command& command);

  std::size_t size() const { return values_.size(); }

  /// A snapshot, which FieldCodec decodes.
  std::string encode() const;

  static auto fields(auto& self) {
    return std::tie(self.values_, self.recent_writers_, self.older_writers_);
  }

 private:
  using LastSequences = absl::btree_map<std::uint64_t, std::uint64_t>;

  bool is_new(const Command& put);

  absl::btree_map<std::string, std::string> values_;
  /// When the first is full it replaces the second, which forgets the writers that have long gone.
  LastSequences recent_writers_;
  LastSequences older_writers_;
};

}  // namespace apps::smr
