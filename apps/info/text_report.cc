#include <librpc/settings.h>

#include <iomanip>

#include "apps/info/report.h"

namespace rpc::info {
namespace {

std::string join(const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : facts) {
    text += (text.empty() ? "" : ", ") + fact.name + " " + to_string(fact.value);
  }
  return text;
}

void write_device(const DeviceSurvey& device, std::ostream& out) {
  out << "  " << device.name << ": " << join(device.facts) << "\n";
  for (const std::string& address : device.addresses) out << "    address " << address << "\n";
  for (const std::vector<Fact>& gid : device.gids) out << "    " << join(gid) << "\n";
}

}  // namespace

void write_text(const Report& report, std::ostream& out) {
  out << "librpc " << report.version << ", default transport " << report.default_transport << "\n";
  for (const TransportSurvey& transport : report.transports) {
    out << "\n" << transport.name << ": ";
    if (transport.status.ok()) {
      out << "can run here\n";
    } else {
      out << "cannot run here: " << transport.status.message() << "\n";
    }
    if (!transport.facts.empty()) out << "  " << join(transport.facts) << "\n";
    for (const DeviceSurvey& device : transport.devices) write_device(device, out);
  }
  out << "\nHost\n" << std::left;
  for (const HostCheck& check : report.checks) {
    out << "  " << std::setw(8) << (check.ok ? "ok" : "warning") << check.name << ": "
        << check.message << "\n";
    if (!check.ok) out << "          fix: " << check.fix << "\n";
  }
}

}  // namespace rpc::info
