#include "benchmarks/rpc-bench/load/payloads.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "benchmarks/rpc-bench/config/config.h"
#include "benchmarks/rpc-bench/config/typed_file.h"
#include "benchmarks/rpc-bench/config/usage.h"

namespace rpc::bench {
namespace {

class UniformSizes : public PayloadGenerator {
 public:
  UniformSizes(std::size_t least, std::size_t most) : least_(least), most_(most) {}

  std::size_t next_size(Random& random) const override {
    return least_ + random.below(static_cast<std::uint32_t>(most_ - least_ + 1));
  }
  std::size_t smallest() const override { return least_; }
  std::size_t largest() const override { return most_; }

 private:
  std::size_t least_;
  std::size_t most_;
};

class WeightedSizes : public PayloadGenerator {
 public:
  explicit WeightedSizes(const std::string& path) {
    read_lines(path, read_text_file(path),
               [this](const std::vector<std::string>& words) { add(words); });
    if (sizes_.empty()) throw BadUsage("{}: no size has a weight above 0", path);
  }

  std::size_t next_size(Random& random) const override {
    const double point = random.fraction() * totals_.back();
    return sizes_[std::upper_bound(totals_.begin(), totals_.end() - 1, point) - totals_.begin()];
  }
  std::size_t smallest() const override { return std::ranges::min(sizes_); }
  std::size_t largest() const override { return std::ranges::max(sizes_); }

 private:
  void add(const std::vector<std::string>& words) {
    if (words.size() != 2)
      throw BadUsage("expected 'bytes weight', not '{}'", fmt::join(words, " "));
    const auto size = parse_setting(size_flag("the size", "", ""), words[0]);
    const auto weight = parse_setting(real_flag("the weight", "", 0, 1e15, ""), words[1]);
    for (const absl::Status& status : {size.status(), weight.status()}) {
      if (!status.ok()) throw BadUsage("{}", std::string(status.message()));
    }
    if (std::get<double>(*weight) == 0) return;
    sizes_.push_back(static_cast<std::size_t>(std::get<std::int64_t>(*size)));
    totals_.push_back((totals_.empty() ? 0 : totals_.back()) + std::get<double>(*weight));
  }

  std::vector<std::size_t> sizes_;
  // The weight of each size and all before it.
  std::vector<double> totals_;
};

SharedPayloads uniform_payloads(std::size_t size, const Config& config) {
  const std::size_t least = config.bytes("payload_min_size");
  if (least > size) throw BadUsage("--payload_min_size is over the request size, {}", size);
  return std::make_shared<UniformSizes>(least, size);
}

SharedPayloads file_payloads(std::size_t /*size*/, const Config& config) {
  if (!config.is_given("payload_file")) throw BadUsage("--payload file needs --payload_file");
  return std::make_shared<WeightedSizes>(config.text("payload_file"));
}

}  // namespace

std::span<const PayloadKind> payload_kinds() {
  static constexpr auto kKinds = std::to_array<PayloadKind>({
      {"fixed", [](std::size_t size, const Config&) { return fixed_payloads(size); }},
      {"uniform", uniform_payloads},
      {"file", file_payloads},
  });
  return kKinds;
}

SharedPayloads fixed_payloads(std::size_t size) {
  return std::make_shared<UniformSizes>(size, size);
}

SharedPayloads chosen_payloads(std::size_t size, const Config& config) {
  const std::string name = config.text("payload");
  return std::ranges::find(payload_kinds(), name, &PayloadKind::name)->make(size, config);
}

}  // namespace rpc::bench
