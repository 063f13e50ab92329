#include <nlohmann/json.hpp>

#include "apps/info/report.h"

namespace rpc::info {
namespace {

using Json = nlohmann::ordered_json;

Json with_facts(Json object, const std::vector<Fact>& facts) {
  for (const Fact& fact : facts) {
    std::visit([&](const auto& value) { object[fact.name] = value; }, fact.value);
  }
  return object;
}

Json describe(const DeviceSurvey& device) {
  Json object = {{"name", device.name}};
  for (const char* key : {"state", "speed_gbps", "mtu", "numa_node", "interface"}) {
    object[key] = nullptr;
  }
  object = with_facts(std::move(object), device.facts);
  object["addresses"] = device.addresses;
  Json& gids = object["gids"] = Json::array();
  for (const std::vector<Fact>& gid : device.gids) gids.push_back(with_facts(Json::object(), gid));
  return object;
}

Json describe(const TransportSurvey& transport) {
  const bool can_run = transport.status.ok();
  Json object =
      with_facts({{"name", transport.name},
                  {"available", can_run},
                  {"reason", can_run ? Json() : Json(std::string(transport.status.message()))}},
                 transport.facts);
  Json& devices = object["devices"] = Json::array();
  for (const DeviceSurvey& device : transport.devices) devices.push_back(describe(device));
  return object;
}

Json describe(const HostCheck& check) {
  return with_facts({{"name", check.name},
                     {"ok", check.ok},
                     {"message", check.message},
                     {"fix", check.ok ? Json() : Json(check.fix)}},
                    check.facts);
}

}  // namespace

void write_json(const Report& report, std::ostream& out) {
  Json root = {{"schema_version", 1},
               {"version", report.version},
               {"default_transport", report.default_transport}};
  for (const TransportSurvey& survey : report.transports)
    root["transports"].push_back(describe(survey));
  for (const HostCheck& check : report.checks) root["checks"].push_back(describe(check));
  // The name of an interface need not be UTF-8.
  out << root.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

}  // namespace rpc::info
