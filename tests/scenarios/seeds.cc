#include "tests/scenarios/seeds.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>

#include "librpc/log.h"
#include "tests/support/catch.h"

namespace rpc::test::scenarios {

Seeds chosen_seeds(const char* variable, std::uint64_t usual_count) {
  Seeds seeds{variable, 1, usual_count};
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): one thread.
  if (text == nullptr) return seeds;
  const std::pair<std::string, std::string> ends = absl::StrSplit(text, absl::MaxSplits('-', 1));
  if (!absl::SimpleAtoi(ends.first, &seeds.first) ||
      !absl::SimpleAtoi(ends.second.empty() ? ends.first : ends.second, &seeds.last) ||
      seeds.last < seeds.first) {
    FAIL(variable << " is '" << text << "', but must be SEED or FIRST-LAST");
  }
  return seeds;
}

std::uint64_t chosen_number(const char* variable, std::uint64_t usual) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): one thread.
  std::uint64_t number = usual;
  if (text != nullptr && (!absl::SimpleAtoi(text, &number) || number == 0)) {
    FAIL(variable << " is '" << text << "', but must be a positive number");
  }
  return number;
}

Tally run_seeds(const Seeds& seeds, const char* tag,
                absl::FunctionRef<Verdict(std::uint64_t, std::ostream*)> run) {
  set_logger(nullptr);
  Tally tally;
  for (std::uint64_t seed = seeds.first; seed - seeds.first < seeds.count(); ++seed) {
    INFO("replay with: " << seeds.variable << '=' << seed << " scenario_test " << tag);
    const Verdict verdict = run(seed, seeds.count() == 1 ? &std::cout : nullptr);
    CHECK(verdict.violation == "");  // NOLINT(readability-container-size-empty): shows the text.
    for (const auto& [what, times] : verdict.tally) tally[what] += times;
  }
  for (const auto& [what, times] : tally) std::cout << what << ": " << times << '\n';
  return tally;
}

}  // namespace rpc::test::scenarios
