#include "kv/server.h"

#include <memory>

#include "common/sizes.h"
#include "kv/methods.h"
#include "kv/store.h"

namespace apps::kv {
namespace {

ScanResult run_scan(const Store& store, const Scan& scan, const rpc::Request& request) {
  constexpr std::size_t kMaxReplyBytes = 4 << 20;
  constexpr std::size_t kKeysBetweenChecks = 4096;
  ScanResult result;
  std::size_t reply_bytes = 0;
  std::size_t visited = 0;
  store.scan(scan.from, [&](const std::string& key, const std::string& value) {
    if (scan.to && key >= *scan.to) return false;
    const bool is_unwanted = ++visited % kKeysBetweenChecks == 0 && request.abandoned();
    if (is_unwanted || result.entries.size() == scan.limit || reply_bytes >= kMaxReplyBytes) {
      result.next = key;
      return false;
    }
    if (value.find(scan.containing) != std::string::npos) {
      reply_bytes += FieldCodec::size(result.entries.emplace_back(Entry{key, value}));
    }
    return true;
  });
  return result;
}

}  // namespace

void serve_store(rpc::Server& server) {
  const auto store = std::make_shared<Store>();
  rpc::serve(server, kGet, [store](std::string_view key) {
    const std::string* value = store->find(key);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  });
  rpc::serve(server, kPut, [store](const Put& put) -> absl::StatusOr<rpc::Empty> {
    if (absl::Status status = check_sizes(put.key, put.value); !status.ok()) return status;
    store->put(put.key, put.value);
    return rpc::Empty();
  });
  rpc::serve(server, kErase, [store](std::string_view key) { return store->erase(key); });
  rpc::serve_on_workers(server, kScan, [store](const Scan& scan, const rpc::Request& request) {
    return run_scan(*store, scan, request);
  });
}

}  // namespace apps::kv
