#include "librpc/prometheus.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "lib/base/text.h"

namespace rpc {
namespace detail::prometheus {
namespace {

struct Series {
  /// `name="value",` for each label.
  std::string labels;
  const EndpointStats* stats;
};

bool is_label_name(std::string_view name) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !name.empty() && !absl::ascii_isdigit(name.front()) && !name.starts_with("__") &&
         name != "le" && !name.starts_with("librpc_") && std::ranges::all_of(name, is_allowed);
}

// One bad byte makes Prometheus reject the whole page.
bool is_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const auto ones = static_cast<std::size_t>(std::countl_one(lead));
    const std::size_t length = std::max<std::size_t>(ones, 1);
    if (ones == 1 || ones > 4 || length > text.size()) return false;
    char32_t code = lead & (0x7fU >> ones);
    for (const char next : text.substr(1, length - 1)) {
      if ((next & 0xc0) != 0x80) return false;
      code = code << 6 | (next & 0x3f);
    }
    const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    if (code < kLeastOfLength[length] || is_surrogate || code > 0x10ffff) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string label(std::string_view name, const std::string& value) {
  return concat(name, "=\"",
                absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\",");
}

absl::StatusOr<std::string> format_labels(const std::map<std::string, std::string>& labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    if (!is_label_name(name)) {
      return absl::InvalidArgumentError(
          concat("'", name, "' cannot be a label's name: use letters, digits and underscores, ",
                 "but not 'le', and not a digit, two underscores or 'librpc_' first"));
    }
    if (!is_utf8(value)) {
      return absl::InvalidArgumentError(concat("the value of the label ", name, " is not UTF-8"));
    }
    // To Prometheus, an empty label is an absent one.
    if (!value.empty()) text += label(name, value);
  }
  return text;
}

std::string seconds_text(std::uint64_t ns) {
  constexpr std::uint64_t kPerSecond = 1'000'000'000;
  std::string text = absl::StrFormat("%d.%09d", ns / kPerSecond, ns % kPerSecond);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return concat("# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
}

std::string sample(std::string_view name, std::string_view labels, std::string_view value) {
  if (labels.empty()) return concat(name, " ", value, "\n");
  labels.remove_suffix(1);
  return concat(name, "{", labels, "} ", value, "\n");
}

std::string counter_family(const CounterSpec& spec, std::span<const Series> all) {
  constexpr std::string_view kNanoseconds = "_ns";
  std::string_view stem = spec.name;
  const bool is_time = stem.ends_with(kNanoseconds);
  if (is_time) stem.remove_suffix(kNanoseconds.size());
  const std::string name =
      concat("librpc_", stem, is_time ? "_seconds" : "", spec.is_level ? "" : "_total");
  std::string text = heading(name, spec.is_level ? "gauge" : "counter", spec.help);
  for (const Series& series : all) {
    const std::uint64_t value = series.stats->counters.*spec.field;
    text += sample(name, series.labels, is_time ? seconds_text(value) : concat(value));
  }
  return text;
}

std::string histogram_samples(const std::string& name, const std::string& labels,
                              const Histogram& histogram) {
  std::string text;
  const auto add_bucket = [&](std::string_view bound, std::uint64_t count) {
    text += sample(name + "_bucket", concat(labels, "le=\"", bound, "\","), concat(count));
  };
  const std::vector<Histogram::Bucket> buckets = histogram.buckets();
  auto next = buckets.begin();
  std::uint64_t count = 0;
  for (Duration decade(100); decade <= std::chrono::seconds(10); decade *= 10) {
    for (const Duration bound : {decade, 2 * decade, 5 * decade}) {
      for (; next != buckets.end() && next->lowest <= bound; ++next) count += next->count;
      add_bucket(seconds_text(bound.count()), count);
    }
  }
  add_bucket("+Inf", histogram.count());
  return concat(text, sample(name + "_sum", labels, seconds_text(histogram.sum().count())),
                sample(name + "_count", labels, concat(histogram.count())));
}

std::string method_labels(const MethodStats& method) {
  const std::string id = concat(method.id);
  const std::string name = is_utf8(method.name) ? method.name : absl::CHexEscape(method.name);
  return label("librpc_method", name.empty() ? id : name) + label("librpc_method_id", id);
}

// `noun` is "call" or "request".
std::string method_families(std::string_view noun, Outcomes MethodStats::* side,
                            std::string_view latency_help, std::span<const Series> all) {
  const std::string counts_name = concat("librpc_method_", noun, "s_total");
  const std::string latency_name = concat("librpc_method_", noun, "_latency_seconds");
  std::string counts;
  std::string latencies;
  for (const Series& series : all) {
    for (const MethodStats& method : series.stats->methods) {
      const Outcomes& outcomes = method.*side;
      if (outcomes.counts == Outcomes::Counts{}) continue;
      const std::string labels = series.labels + method_labels(method);
      for (std::size_t code = 0; code < outcomes.counts.size(); ++code) {
        if (outcomes.counts[code] == 0 && code != 0) continue;
        const std::string name = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
        counts +=
            sample(counts_name, labels + label("librpc_code", name), concat(outcomes.counts[code]));
      }
      latencies += histogram_samples(latency_name, labels, outcomes.latency);
    }
  }
  if (counts.empty()) return {};
  return concat(heading(counts_name, "counter",
                        concat("The ", noun, "s that have ended, by method and status")),
                counts, heading(latency_name, "histogram", latency_help), latencies);
}

// Prometheus requires a metric's samples to be adjacent, so the endpoints are the inner loop.
std::string page(std::span<const Series> all) {
  std::string text;
  for (const CounterSpec& spec : counter_specs()) text += counter_family(spec, all);
  const auto add_histogram = [&](const std::string& name, Histogram EndpointStats::* field,
                                 std::string_view help) {
    text += heading(name, "histogram", help);
    for (const Series& series : all) {
      text += histogram_samples(name, series.labels, series.stats->*field);
    }
  };
  add_histogram("librpc_call_latency_seconds", &EndpointStats::call_latency,
                "From the start of a call to its response, for one successful call in 64");
  add_histogram("librpc_rtt_seconds", &EndpointStats::rtt,
                "Packet round trips, less the time spent in either host");
  text += method_families("call", &MethodStats::calls,
                          "From the start of a call to its response, for one successful call in 64",
                          all);
  text += method_families("request", &MethodStats::requests,
                          "From when a request is taken up until it is answered", all);
  return text;
}

}  // namespace
}  // namespace detail::prometheus

std::string to_prometheus(const EndpointStats& stats) {
  const detail::prometheus::Series only{"", &stats};
  return detail::prometheus::page({&only, 1});
}

absl::StatusOr<std::string> to_prometheus(std::span<const LabeledStats> endpoints) {
  std::vector<detail::prometheus::Series> all;
  std::set<std::string> seen;
  for (const LabeledStats& endpoint : endpoints) {
    const absl::StatusOr<std::string> labels = detail::prometheus::format_labels(endpoint.labels);
    if (!labels.ok()) return labels.status();
    if (!seen.insert(*labels).second) {
      return absl::InvalidArgumentError(
          detail::concat("two endpoints have the same labels: {", *labels, "}"));
    }
    all.push_back({*labels, &endpoint.stats});
  }
  return detail::prometheus::page(all);
}

}  // namespace rpc
