// rpc-info: which transports can run on this machine, on what, and what would slow them.
#include <librpc/transport.h>
#include <librpc/version.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "apps/info/report.h"

int main(int argc, char** argv) try {
  constexpr int kUsageError = 2;
  CLI::App app("Lists librpc's transports and their devices, and checks the host's settings.",
               "rpc-info");
  bool json = false;
  app.add_flag("--json", json, "Print one JSON object in place of text");
  app.set_version_flag("--version", std::string(rpc::version()));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }

  const rpc::info::Report report{std::string(rpc::version()), std::string(rpc::default_transport()),
                                 rpc::survey_transports(), rpc::check_host()};
  (json ? rpc::info::write_json : rpc::info::write_text)(report, std::cout);
  if (std::cout.flush()) return 0;
  std::cerr << "rpc-info: cannot write to standard output\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "rpc-info: " << error.what() << "\n";
  return 1;
}
