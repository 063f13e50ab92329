#include "benchmarks/rpc-bench/tools/html.h"

#include <absl/strings/str_replace.h>

#include <stdexcept>

#include "html_assets.h"

namespace rpc::bench {

std::string to_html(std::span<const SavedReport> reports) {
  if (kChartLibrary[0] == '\0') {
    throw std::runtime_error(
        "this rpc-bench was built without Chart.js: install libjs-chart.js and build it again");
  }
  std::string data = "[";
  for (const SavedReport& report : reports) {
    data += report.excerpt + (&report == &reports.back() ? "]" : ",\n");
  }
  // In JSON a < can only be inside a string, where it must not end the script element.
  data = absl::StrReplaceAll(data, {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"/*chart library*/", kChartLibrary},
                                     {"/*page script*/", kPageScript},
                                     {"/*reports*/", data}});
}

}  // namespace rpc::bench
