#include "benchmarks/peers/driver/intrusion.h"

#include <sys/times.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace rpc::peers {

bool Intrusion::is_notable() const {
  // The kernel rounds each of its counts to 10 ms.
  constexpr double kRoundingSeconds = 0.03;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  return foreign_seconds() - foreign_at_start_ > kRoundingSeconds + 0.05 * elapsed.count();
}

double Intrusion::foreign_seconds() const {
  tms own{};
  times(&own);
  clock_t ticks = -(own.tms_utime + own.tms_stime + own.tms_cutime + own.tms_cstime);
  std::ifstream statistics("/proc/stat");
  for (std::string word; statistics >> word && word != "intr";) {
    if (word != "cpu" + std::to_string(cpus_[0]) && word != "cpu" + std::to_string(cpus_[1]))
      continue;
    clock_t user = 0;
    clock_t niced = 0;
    clock_t system = 0;
    statistics >> user >> niced >> system;
    ticks += user + niced + system;
  }
  return static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace rpc::peers
