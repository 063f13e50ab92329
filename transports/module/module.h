// Loads the transports that need libraries of their own, such as DPDK, when a program first uses
// them. Each is a shared object, here called a module, so other programs start without those
// libraries.
//
// A static librpc exports nothing that a module could link to. So a module has its own copy of the
// stateless helpers, and is given the few functions that act on the library's state.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string_view>

#include "lib/base/log.h"
#include "librpc/diagnostics.h"
#include "librpc/transport.h"

namespace rpc::module {

/// What a module calls in the library that loaded it. A patch release must not change it.
struct Imports {
  decltype(&detail::log) log = nullptr;
  decltype(&detail::retain) retain = nullptr;
  decltype(&detail::release) release = nullptr;
};

/// A variable that a module exports, and that points to one of its functions.
struct Export {
  /// What the user asked for, such as the transport "roce".
  std::string_view feature;
  /// "verbs" stands for librpc-verbs.so.
  std::string_view module;
  const char* symbol = nullptr;
};

/// Loads the module, which then stays for the life of the process. Any thread.
absl::StatusOr<void*> find_address(const Export& wanted);

template <typename Function>
absl::StatusOr<Function*> find(const Export& wanted) {
  const absl::StatusOr<void*> address = find_address(wanted);
  if (!address.ok()) return address.status();
  return *static_cast<Function* const*>(*address);
}

/// Stands in for the driver that a module makes, and loads it only to open or survey the transport.
template <const Export& kDriver>
TransportDriver lazy_driver(std::span<const SettingSpec> specs) {
  const auto open = [](std::string_view address,
                       Settings& settings) -> absl::StatusOr<std::unique_ptr<Transport>> {
    const auto make_driver = find<TransportDriver()>(kDriver);
    if (!make_driver.ok()) return make_driver.status();
    return (*make_driver)().open(address, settings);
  };
  const auto survey = [] {
    const auto make_driver = find<TransportDriver()>(kDriver);
    return make_driver.ok() ? (*make_driver)().survey()
                            : TransportSurvey{.status = make_driver.status()};
  };
  return {.name = kDriver.feature, .settings = specs, .open = open, .survey = survey};
}

}  // namespace rpc::module

/// Every module exports this. It is called before anything else in the module.
extern "C" LIBRPC_API void librpc_module_attach(const rpc::module::Imports& imports);
