// The key-value service, for servers and clients alike. Keys sort by their bytes.
#pragma once

#include <librpc/typed.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "common/field_codec.h"

namespace apps::kv {

struct Put {
  std::string_view key;
  std::string_view value;

  static auto fields(auto& self) { return std::tie(self.key, self.value); }
};

struct Scan {
  std::string_view from = {};
  /// The first key that is not wanted. Unset, the scan goes to the end.
  std::optional<std::string_view> to = {};
  /// Only values that contain this are returned.
  std::string_view containing = {};
  std::uint32_t limit = UINT32_MAX;

  static auto fields(auto& self) {
    return std::tie(self.from, self.to, self.containing, self.limit);
  }
};

struct Entry {
  std::string key;
  std::string value;

  static auto fields(auto& self) { return std::tie(self.key, self.value); }
};

struct ScanResult {
  std::vector<Entry> entries;
  /// Where to go on, if the limit or the size of a reply cut the scan short.
  std::optional<std::string> next;

  static auto fields(auto& self) { return std::tie(self.entries, self.next); }
};

inline constexpr rpc::Method<std::string_view, std::optional<std::string>, FieldCodec> kGet{
    1, "kv.Get", rpc::kIdempotent};
/// It is not idempotent, since a repeat could undo another client's later put.
inline constexpr rpc::Method<Put, rpc::Empty, FieldCodec> kPut{2, "kv.Put"};
/// Tells whether the key was there.
inline constexpr rpc::Method<std::string_view, bool, FieldCodec> kErase{3, "kv.Erase"};
inline constexpr rpc::Method<Scan, ScanResult, FieldCodec> kScan{4, "kv.Scan", rpc::kIdempotent};

}  // namespace apps::kv
