// Writes reports as a page of charts.
#include <absl/strings/str_replace.h>

#include <stdexcept>

#include "benchmarks/rpc-bench/tools/saved_report.h"
#include "html_assets.h"

namespace rpc::bench {

std::string to_html(std::span<const SavedReport> reports) {
  if (kChartLibrary[0] == '\0') {
    throw std::runtime_error(
        "this rpc-bench was built without Chart.js: install libjs-chart.js and build it again");
  }
  std::string data = "[";
  for (const SavedReport& report : reports) {
    data += report.excerpt + (&report == &reports.back() ? "]" : ",");
  }
  // A "</script>" in a report would end the element. JSON has < only in strings, so it is escaped.
  data = absl::StrReplaceAll(data, {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"/*chart library*/", kChartLibrary},
                                     {"/*page script*/", kPageScript},
                                     {"/*reports*/", data}});
}

}  // namespace rpc::bench
