// Keys and values that are sent with a request or a response.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "librpc/types.h"

namespace rpc {

/// A small map, such as `{{"tenant", "blue"}}`. Keys and values are arbitrary bytes, and keys are
/// compared exactly. A view of a key or a value is valid until the map is changed, moved or
/// destroyed.
class LIBRPC_API Metadata {
 public:
  using Entry = std::pair<std::string_view, std::string_view>;

  /// The most metadata that a message can carry, counting 8 bytes of overhead for each entry. A
  /// session whose `max_message_bytes` is smaller has that limit instead.
  static constexpr std::size_t kMaxBytes = 16 << 10;

  Metadata() = default;
  Metadata(std::initializer_list<Entry> entries);

  bool empty() const { return bytes_.empty(); }
  std::optional<std::string_view> find(std::string_view key) const;
  /// Returns the entries in the order in which they were last set.
  std::vector<Entry> entries() const;

  /// Replaces any value that `key` had.
  void set(std::string_view key, std::string_view value);
  void erase(std::string_view key);

  /// Convert to and from the wire format. `from_bytes` drops a truncated entry.
  Bytes bytes() const { return as_bytes(bytes_); }
  static Metadata from_bytes(Bytes bytes);

  bool operator==(const Metadata&) const = default;

 private:
  std::string bytes_;
};

}  // namespace rpc
