// The key-value service, for servers and clients alike. Keys sort by their bytes.
#pragma once

#include <librpc/typed_stream.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "apps/common/field_codec.h"

namespace apps::kv {

struct Put {
  std::string_view key;
  std::string_view value;

  static auto fields(auto& self) { return std::tie(self.key, self.value); }
};

struct Scan {
  std::string_view from = {};
  /// The scan stops before this key. If it is unset, the scan goes to the end.
  std::optional<std::string_view> to = {};
  /// Only values that contain this are returned.
  std::string_view containing = {};
  std::uint32_t limit = UINT32_MAX;

  static auto fields(auto& self) {
    return std::tie(self.from, self.to, self.containing, self.limit);
  }
};

struct Entry {
  std::string_view key;
  std::string_view value;

  static auto fields(auto& self) { return std::tie(self.key, self.value); }
};

struct ScanEnd {
  /// False if the server stopped because the client was slow. The client may then ask for the rest.
  bool is_complete = true;
  /// Random for each start of a server, so that a client can tell where the rest came from.
  std::uint32_t store_id = 0;

  static auto fields(auto& self) { return std::tie(self.is_complete, self.store_id); }
};

inline constexpr rpc::Method<std::string_view, std::optional<std::string>, FieldCodec> kGet{
    1, "kv.Get", rpc::kIdempotent};
/// It is not idempotent, since a repeat could undo another client's later put.
inline constexpr rpc::Method<Put, rpc::Empty, FieldCodec> kPut{2, "kv.Put"};
/// Tells whether the key was there.
inline constexpr rpc::Method<std::string_view, bool, FieldCodec> kErase{3, "kv.Erase"};
/// The server streams the entries in order.
inline constexpr rpc::StreamMethod<Scan, rpc::Empty, Entry, ScanEnd, FieldCodec> kScan{
    4, "kv.Scan", rpc::kIdempotent};

}  // namespace apps::kv
