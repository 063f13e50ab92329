// Payload generators, which draw the size of each request. To add one, add a row to `kGenerators`.
#include <array>
#include <memory>

#include "benchmarks/rpc-bench/config/text_file.h"
#include "benchmarks/rpc-bench/workloads/workloads.h"

namespace rpc::bench {
namespace {

RequestSizes uniform_sizes(std::size_t most, const Config& config) {
  const std::size_t least = config.bytes("payload_min_size");
  if (least > most) throw BadUsage("--payload_min_size is over the request size, {}", most);
  const auto choices = static_cast<std::uint32_t>(most - least + 1);
  return {least, most, [=](Random& random) { return least + random.below(choices); }};
}

RequestSizes sizes_from_file(std::size_t /*size*/, const Config& config) {
  if (!config.is_given("payload_file")) throw BadUsage("--payload file needs --payload_file");
  const std::string path = config.text("payload_file");
  // Shared, because every calling thread gets a copy of the generator.
  const auto sizes = std::make_shared<std::vector<std::size_t>>();
  const auto running_weights = std::make_shared<std::vector<double>>();
  double total = 0;
  read_lines(path, read_text_file(path), [&](const Words& words) {
    if (words.size() != 2)
      throw BadUsage("expected 'bytes weight', not '{}'", fmt::join(words, " "));
    const auto size = std::get<std::int64_t>(parse_value(size_flag("the size", ""), words[0]));
    const auto weight =
        std::get<double>(parse_value(real_flag("the weight", "", 0, 1e15), words[1]));
    if (weight == 0) return;
    sizes->push_back(static_cast<std::size_t>(size));
    running_weights->push_back(total += weight);
  });
  if (sizes->empty()) throw BadUsage("{}: no size has a weight above 0", path);
  return {std::ranges::min(*sizes), std::ranges::max(*sizes), [=](Random& random) {
            const auto first = running_weights->begin();
            const double point = random.fraction() * total;
            return (*sizes)[std::upper_bound(first, running_weights->end() - 1, point) - first];
          }};
}

struct Generator {
  std::string_view name;
  /// `size` is the workload's request size. May throw `BadUsage`.
  RequestSizes (*make)(std::size_t size, const Config& config);
};

constexpr auto kGenerators = std::to_array<Generator>({
    {"fixed", [](std::size_t size, const Config&) { return fixed_size(size); }},
    {"uniform", uniform_sizes},
    {"file", sizes_from_file},
});

}  // namespace

std::string payload_choices() { return join_names(kGenerators); }

RequestSizes chosen_sizes(std::size_t size, const Config& config) {
  return std::ranges::find(kGenerators, config.text("payload"), &Generator::name)
      ->make(size, config);
}

}  // namespace rpc::bench
