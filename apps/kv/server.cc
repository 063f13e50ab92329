#include "apps/kv/server.h"

#include <chrono>
#include <future>
#include <memory>
#include <random>

#include "apps/common/sizes.h"
#include "apps/kv/methods.h"
#include "apps/kv/store.h"

namespace apps::kv {
namespace {

using Clock = std::chrono::steady_clock;
using EntryStream = rpc::ServerStreamOf<decltype(kScan)>;

// A scan that is older than this no longer waits for its client. Otherwise a few clients that do
// not read could keep every worker.
constexpr std::chrono::milliseconds kPatience(100);

bool wait_until_writable(const EntryStream& stream, Clock::time_point deadline) {
  std::promise<void> signal;
  const std::future<void> writable = signal.get_future();
  stream.on_writable([signal = std::move(signal)]() mutable { signal.set_value(); });
  return writable.wait_until(deadline) == std::future_status::ready;
}

// Returns whether it wrote every entry that was asked for. A new stream has room for at least one.
bool run_scan(const Store& store, const Scan& scan, const EntryStream& stream) {
  constexpr std::size_t kKeysBetweenChecks = 4096;
  const Clock::time_point deadline = Clock::now() + kPatience;
  std::size_t visited = 0;
  std::uint32_t left = scan.limit;
  bool is_complete = true;
  store.scan(scan.from, [&](const std::string& key, const std::string& value) {
    if (left == 0 || (scan.to && key >= *scan.to)) return false;
    if (value.find(scan.containing) != std::string::npos) {
      is_complete = (stream.is_writable() || wait_until_writable(stream, deadline)) &&
                    stream.write({key, value}).ok();
      --left;
    } else if (++visited % kKeysBetweenChecks == 0) {
      // With nothing to write, the scan would not otherwise notice that its client has gone.
      is_complete = stream.status().ok();
    }
    return is_complete;
  });
  return is_complete;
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
  const std::uint32_t store_id = std::random_device()();
  rpc::serve_on_workers(server, kScan,
                        [store, store_id](const Scan& scan, const EntryStream& stream) {
                          return ScanEnd{run_scan(*store, scan, stream), store_id};
                        });
}

}  // namespace apps::kv
