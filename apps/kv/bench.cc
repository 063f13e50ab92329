#include "apps/kv/bench.h"

#include <absl/strings/str_format.h>
#include <librpc/coroutine.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <random>
#include <vector>

#include "apps/kv/methods.h"

namespace apps::kv {
namespace {

using rpc::bench::Tally;

// Phases are short, so that drift in the machine's speed affects both kinds equally.
constexpr rpc::Duration kPhase = std::chrono::milliseconds(50);

class Bench {
 public:
  Bench(rpc::Endpoint& endpoint, const rpc::Channel& server, const BenchOptions& options)
      : endpoint_(endpoint),
        server_(server),
        options_(options),
        key_count_(options.run.keys),
        measurement_("kv", endpoint, options.run) {}

  void run() {
    constexpr int kLoaders = 256;
    std::vector<rpc::Task<>> tasks;
    while (tasks.size() < kLoaders) tasks.push_back(load());
    finish(tasks);

    tasks.push_back(get_loop());
    tasks.push_back(put_loop());
    tasks.push_back(scan_loop());
    measurement_.run();
    finish(tasks);
    measurement_.report(conclusion());
  }

 private:
  void finish(std::vector<rpc::Task<>>& tasks) {
    for (rpc::Task<>& task : tasks) rpc::run_task(endpoint_, std::move(task));
    tasks.clear();
  }

  rpc::Task<> put(std::uint64_t number) {
    const std::string key = make_key(number);
    const std::string value = make_value(number, ++versions_, options_.run.value_size);
    const rpc::Time started_at = endpoint_.now();
    const auto reply = co_await rpc::async_call(server_, kPut, {key, value});
    if (!reply.ok()) co_return measurement_.count_failure(puts_, reply.status());
    measurement_.count(puts_, started_at, key.size() + value.size());
  }

  rpc::Task<> load() {
    while (loaded_ < key_count_ && !measurement_.is_over()) co_await put(loaded_++);
  }

  rpc::Task<> put_loop() {
    while (!measurement_.is_over()) {
      co_await put(random_() % key_count_);
      co_await rpc::sleep_for(endpoint_, std::chrono::microseconds(options_.put_interval_us));
    }
  }

  rpc::Task<> get_loop() {
    while (!measurement_.is_over()) {
      const std::string key = make_key(random_() % key_count_);
      Tally& tally = is_scanning_ ? gets_during_scans_ : gets_;
      const rpc::Time started_at = endpoint_.now();
      const auto reply = co_await rpc::async_call(server_, kGet, key);
      if (!reply.ok()) co_return measurement_.count_failure(tally, reply.status());
      if (!*reply || !(*reply)->starts_with(key)) {
        co_return measurement_.count_corruption(tally, "the value of " + key + " is wrong");
      }
      measurement_.count(tally, started_at, key.size() + (*reply)->size());
    }
  }

  rpc::Task<> scan_loop() {
    while (!measurement_.is_over()) {
      co_await rpc::sleep_for(endpoint_, kPhase);
      is_scanning_ = true;
      const rpc::Time end = endpoint_.now() + kPhase;
      while (endpoint_.now() < end && !measurement_.is_over()) co_await scan();
      is_scanning_ = false;
    }
  }

  rpc::Task<> scan() {
    const std::uint64_t length = std::min<std::uint64_t>(options_.scan_keys, key_count_);
    const std::uint64_t first = random_() % (key_count_ - length + 1);
    const std::string from = make_key(first);
    const std::string to = make_key(first + length);
    const rpc::Time started_at = endpoint_.now();
    const auto stream = rpc::open_stream(server_, kScan, {from, to, options_.scan_containing});
    if (!stream.ok()) co_return measurement_.count_failure(scans_, stream.status());
    std::uint64_t entries = 0;
    std::size_t bytes = 0;
    bool has_own_values = true;
    while (const std::optional<Entry> entry = co_await stream->async_read()) {
      ++entries;
      bytes += FieldCodec::size(*entry);
      has_own_values &= entry->value.starts_with(entry->key);
    }
    const auto end = co_await stream->async_finish();
    if (!end.ok()) co_return measurement_.count_failure(scans_, end.status());
    measurement_.count(scans_, started_at, bytes);

    const bool is_whole =
        entries == length || !end->is_complete || !options_.scan_containing.empty();
    if (!is_whole || !has_own_values) {
      measurement_.count_corruption(scans_, "the scan from " + from + " is wrong");
    }
  }

  std::string conclusion() const {
    if (gets_.completed == 0 || gets_during_scans_.completed == 0) return {};
    const auto median_us = [](const Tally& tally) {
      return rpc::bench::to_us(tally.latency.quantile(0.5));
    };
    return absl::StrFormat("During scans, the median get took %.2f times as long as with none.\n",
                           median_us(gets_during_scans_) / median_us(gets_));
  }

  rpc::Endpoint& endpoint_;
  const rpc::Channel& server_;
  const BenchOptions& options_;
  const std::uint64_t key_count_;
  Measurement measurement_;
  Tally& gets_ = measurement_.add_traffic("get");
  Tally& gets_during_scans_ = measurement_.add_traffic("get_during_scan");
  Tally& puts_ = measurement_.add_traffic("put");
  Tally& scans_ = measurement_.add_traffic("scan");

  std::mt19937_64 random_;
  std::uint64_t loaded_ = 0;
  std::uint64_t versions_ = 0;
  bool is_scanning_ = false;
};

}  // namespace

void run_bench(rpc::Endpoint& endpoint, const rpc::Channel& server, const BenchOptions& options) {
  Bench(endpoint, server, options).run();
}

}  // namespace apps::kv
