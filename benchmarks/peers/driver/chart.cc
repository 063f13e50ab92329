#include "benchmarks/peers/driver/chart.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace rpc::peers {
namespace {

constexpr int kMargin = 20;
constexpr int kLabelWidth = 140;
constexpr int kBarWidth = 200;
constexpr int kPanelWidth = kLabelWidth + kBarWidth + 60;
constexpr int kLineHeight = 22;

// The image paints its own background, because a page's theme can differ from the one that the
// browser reports. The text then has enough contrast in either case.
constexpr const char* kStyle = R"(<style>
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .heading { font-weight: 600 }
  .note { font-size: 12px; fill: #59636e }
  .background { fill: #ffffff; stroke: #d1d9e0 }
  .librpc { fill: #0969da }
  .peer { fill: #9aa4af }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .note { fill: #9198a1 }
    .background { fill: #0d1117; stroke: #3d444d }
    .librpc { fill: #4493f8 }
    .peer { fill: #656c76 }
  }
</style>
)";

struct Bar {
  Figure figure;
  std::string label;
  const char* style;
  std::vector<Round> rounds = {};

  double value() const { return median(rounds, {figure}).value_or(0); }
};

/// The bars of one test on one transport, librpc's first.
using Panel = std::vector<Bar>;

struct RowName {
  std::string test;
  std::string reference;
};

RowName split_name(const Row& row) {
  const std::vector<std::string> parts = absl::StrSplit(row.name, absl::MaxSplits('.', 2));
  return {parts.at(1), parts.back()};
}

// XML also forbids control characters and invalid UTF-8. The JSON library replaces the latter.
std::string escape_xml(std::string text) {
  using nlohmann::json;
  text = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// The contender of an --other row is a shell command, so its bar takes the user's label.
std::string peer_label(const Row& row) {
  const RowName name = split_name(row);
  if (std::ranges::count(standard_rows(), row.name, &Row::name) == 0) return name.reference;
  return std::string(absl::StripSuffix(row.ratio.theirs->contender, " " + name.test));
}

// librpc runs in every row of a panel, so its one bar pools the rounds of them all.
void add_bar(Panel& panel, Bar bar, std::span<const Round> rounds) {
  if (!median(rounds, {bar.figure})) return;
  auto same = std::ranges::find_if(
      panel, [&](const Bar& other) { return other.figure.contender == bar.figure.contender; });
  if (same == panel.end()) same = panel.insert(same, std::move(bar));
  same->rounds.insert(same->rounds.end(), rounds.begin(), rounds.end());
}

std::string text_element(int x, int y, const char* style, const std::string& text) {
  return absl::StrFormat("<text x=\"%d\" y=\"%d\" class=\"%s\">%s</text>\n", x, y, style,
                         escape_xml(text));
}

std::string draw_panel(const Panel& panel, const std::string& heading, int x, int y) {
  if (panel.empty()) return "";
  const double longest = std::ranges::max(panel, {}, &Bar::value).value();
  std::string svg = text_element(x, y, "heading", heading);
  for (const Bar& bar : panel) {
    y += kLineHeight;
    const double width = longest > 0 ? std::max(1.0, kBarWidth * bar.value() / longest) : 1;
    svg += text_element(x, y, "label", bar.label);
    absl::StrAppendFormat(&svg,
                          "<rect class=\"%s\" width=\"%.1f\" height=\"14\" x=\"%d\" y=\"%d\"/>\n",
                          bar.style, width, x + kLabelWidth, y - 12);
    svg += text_element(x + kLabelWidth + static_cast<int>(width) + 6, y, "value",
                        format_figure(bar.value()));
  }
  return svg;
}

Distance fuller_state(const Results& results, const std::vector<Row>& rows, Distance preferred) {
  return std::ranges::max({preferred, Distance::kNear, Distance::kFar}, {}, [&](Distance state) {
    std::size_t rounds = 0;
    for (const Row& row : rows) rounds += is_charted(row) ? results.rounds(row, state).size() : 0;
    return rounds;
  });
}

}  // namespace

bool is_charted(const Row& row) {
  const std::string test = split_name(row).test;
  return row.ratio.theirs && (test == "latency" || test == "rate");
}

std::string draw_chart(const Results& results, const std::vector<Row>& rows, Distance preferred) {
  const Distance state = fuller_state(results, rows, preferred);
  std::map<std::string, std::map<std::string, Panel>> panels_by_transport;
  for (const Row& row : rows) {
    const std::span<const Round> rounds = results.rounds(row, state);
    if (!is_charted(row) || rounds.empty()) continue;
    Panel& panel = panels_by_transport[row.transport()][split_name(row).test];
    add_bar(panel, {row.ratio.ours, "librpc", "librpc"}, rounds);
    add_bar(panel, {*row.ratio.theirs, peer_label(row), "peer"}, rounds);
  }
  if (panels_by_transport.empty()) {
    throw std::runtime_error("there is nothing to chart: no latency or rate row was measured");
  }

  std::string body;
  int y = kMargin + 12;
  for (auto& [transport, panels] : panels_by_transport) {
    const Panel& latency = panels["latency"];
    const Panel& rate = panels["rate"];
    body += draw_panel(latency, transport + ": round trip in µs (lower is better)", kMargin, y);
    body += draw_panel(rate, transport + ": million calls a second (higher is better)",
                       kMargin + kPanelWidth, y);
    y += kLineHeight * static_cast<int>(std::max(latency.size(), rate.size()) + 2);
  }
  y -= kLineHeight / 2;
  body += text_element(kMargin, y, "note",
                       absl::StrFormat("Medians for 32-byte calls between two %s CPUs of one "
                                       "machine. Each panel has its own scale.",
                                       name_of(state)));
  y += 16;
  body += text_element(kMargin, y, "note",
                       "A bare echo has no RPC protocol. UCX's rate counts one-way messages.");
  const int width = 2 * (kMargin + kPanelWidth);
  const int height = y + kMargin;
  return absl::StrFormat(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" width=\"%d\" height=\"%d\" "
      "viewBox=\"0 0 %d %d\">\n<title>Round trip and call rate of librpc and its peers</title>\n%s"
      "<rect class=\"background\" x=\"0.5\" y=\"0.5\" width=\"%d\" height=\"%d\" rx=\"6\"/>\n"
      "%s</svg>\n",
      width, height, width, height, kStyle, width - 1, height - 1, body);
}

}  // namespace rpc::peers
