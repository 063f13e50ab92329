#include "apps/smr/bench.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

namespace apps::smr {
namespace {

/// Each lane has one put under way, and keys of its own, so the last value of each key is known.
class Bench {
 public:
  Bench(rpc::Endpoint& endpoint, Client& client, const BenchOptions& options)
      : endpoint_(endpoint),
        client_(client),
        value_size_(options.run.value_size),
        keys_per_lane_(std::max<std::int64_t>(options.run.keys / options.window_size, 1)),
        acknowledged_(options.window_size),
        measurement_("smr", endpoint, options.run) {}

  void run() {
    std::vector<rpc::Task<>> tasks;
    while (tasks.size() < acknowledged_.size()) tasks.push_back(write(tasks.size()));
    measurement_.run();
    for (rpc::Task<>& task : tasks) rpc::run_task(endpoint_, std::move(task));
    // A put that failed may or may not have taken effect.
    if (puts_.failed != 0) return measurement_.report("");

    for (std::size_t lane = 0; lane < tasks.size(); ++lane) tasks[lane] = read_back(lane);
    for (rpc::Task<>& task : tasks) rpc::run_task(endpoint_, std::move(task));
    measurement_.report(absl::StrCat("Read back ", keys_read_, " keys: ", puts_.corrupted,
                                     " lacked their last acknowledged put.\n"));
  }

 private:
  std::uint64_t key_of(std::size_t lane, std::uint64_t put) const {
    return lane * keys_per_lane_ + put % keys_per_lane_;
  }

  // Versions start at a random number, so that values from an earlier run cannot pass the check.
  std::string value_of(std::size_t lane, std::uint64_t put) const {
    return make_value(key_of(lane, put), first_version_ + put, value_size_);
  }

  rpc::Task<> write(std::size_t lane) {
    for (std::uint64_t& put = acknowledged_[lane]; !measurement_.is_over(); ++put) {
      const std::string key = make_key(key_of(lane, put));
      const std::string value = value_of(lane, put);
      const rpc::Time started_at = endpoint_.now();
      const absl::Status status = co_await client_.put(key, value);
      if (!status.ok()) co_return measurement_.count_failure(puts_, status);
      measurement_.count(puts_, started_at, key.size() + value.size());
    }
  }

  rpc::Task<> read_back(std::size_t lane) {
    const std::uint64_t end = acknowledged_[lane];
    for (std::uint64_t put = end - std::min(end, keys_per_lane_); put < end; ++put) {
      const std::string key = make_key(key_of(lane, put));
      const auto value = co_await client_.get(key);
      if (!value.ok()) co_return measurement_.count_failure(puts_, value.status());
      ++keys_read_;
      if (*value != value_of(lane, put)) {
        measurement_.count_corruption(puts_, "the last acknowledged put of " + key + " is lost");
      }
    }
  }

  rpc::Endpoint& endpoint_;
  Client& client_;
  const std::size_t value_size_;
  const std::uint64_t keys_per_lane_;
  const std::uint64_t first_version_ = std::random_device()();
  /// How many puts of each lane have been acknowledged.
  std::vector<std::uint64_t> acknowledged_;
  std::uint64_t keys_read_ = 0;
  Measurement measurement_;
  rpc::bench::Tally& puts_ = measurement_.add_traffic("put");
};

}  // namespace

void run_bench(rpc::Endpoint& endpoint, Client& client, const BenchOptions& options) {
  Bench(endpoint, client, options).run();
}

}  // namespace apps::smr
