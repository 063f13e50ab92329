// What rpc-info finds, and how it is printed as text or as JSON.
#pragma once

#include <librpc/diagnostics.h>

#include <ostream>
#include <string>
#include <vector>

namespace rpc::info {

struct Report {
  std::string version;
  std::string default_transport;
  std::vector<TransportSurvey> transports;
  std::vector<HostCheck> checks;
};

void write_text(const Report& report, std::ostream& out);
void write_json(const Report& report, std::ostream& out);

}  // namespace rpc::info
