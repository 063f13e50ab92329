#include "benchmarks/peers/echo.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "benchmarks/common/child.h"
#include "benchmarks/peers/system.h"
#include "report/environment.h"

namespace rpc::peers {
namespace {

// The result has the form of an rpc-bench report, so that the same code can read both.
nlohmann::json report(const Job& job, const Meter& meter) {
  const auto quantile_us = [&](double fraction) -> nlohmann::json {
    if (meter.latency().count() == 0) return nullptr;
    return std::chrono::duration<double, std::micro>(meter.latency().quantile(fraction)).count();
  };
  const std::size_t call_bytes =
      job.message_bytes + (job.test == Test::kBulk ? job.bulk_bytes : job.message_bytes);
  return {{"results",
           {{"rpcs_per_second", meter.per_second()},
            {"goodput_gbps", meter.per_second() * static_cast<double>(call_bytes) * 8e-9},
            {"latency_us", {{"p50", quantile_us(0.5)}, {"p99", quantile_us(0.99)}}}}}};
}

void add_job_flags(CLI::App& app, Job& job, std::string& test) {
  app.option_defaults()->always_capture_default();
  app.add_option("test", test)->check(CLI::IsMember({"latency", "rate", "bulk"}));
  app.add_option("--message_bytes", job.message_bytes)->check(CLI::Range(1, 65000));
  app.add_option("--in_flight", job.in_flight)->check(CLI::Range(1, 1024));
  app.add_option("--messages_per_frame", job.messages_per_frame)->check(CLI::Range(1, 1024));
  app.add_option("--bulk_bytes", job.bulk_bytes)->check(CLI::Range(1, 1 << 30));
  app.add_option("--frame_bytes", job.frame_bytes)->check(CLI::Range(64, 65000));
  app.add_option("--client", job.client)
      ->check(CLI::IsMember({"blocking", "channel", "session", "shared"}));
  app.add_option("--transport", job.transport);
}

}  // namespace

int run_echo(int argc, char** argv, const Echo& echo) try {
  Job job;
  std::string test = "latency";
  std::vector<int> cpus;
  int test_ms = 1000;
  int warmup_ms = 100;
  CLI::App app("Times an echo between two processes, and prints the result as JSON");
  add_job_flags(app, job, test);
  app.add_option("--cpus", cpus, "The server's CPU and the client's")->delimiter(',')->expected(2);
  app.add_option("--test_ms", test_ms)->check(CLI::Range(1, 20'000));
  app.add_option("--warmup_ms", warmup_ms)->check(CLI::Range(0, 5000));
  try {
    app.parse(argc, argv);
    if (job.in_flight % job.messages_per_frame != 0) {
      throw CLI::ValidationError("--in_flight", "must be a multiple of --messages_per_frame");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (test != "latency") job.test = test == "rate" ? Test::kRate : Test::kBulk;
  const CpuPair pair = choose_cpus(cpus);

  bench::Child server([&] {
    bench::pin_this_thread({pair[0]});
    echo.serve(job, [](const std::string& address) { std::cout << address << '\n' << std::flush; });
  });
  const std::optional<std::string> address = server.read_line();
  if (!address) throw std::runtime_error("the server did not start");
  // The client is a child too, so that a lost frame ends in a timeout and not in an endless wait.
  bench::Child client([&] {
    bench::pin_this_thread({pair[1]});
    Meter meter{std::chrono::milliseconds(warmup_ms), std::chrono::milliseconds(test_ms)};
    echo.drive(job, *address, meter);
    std::cout << report(job, meter) << '\n';
  });
  std::cout << client.finish();
  return 0;
} catch (const std::exception& error) {
  std::cerr << argv[0] << ": " << error.what() << '\n';
  return 1;
}

}  // namespace rpc::peers
