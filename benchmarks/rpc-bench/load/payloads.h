// Payload generators: how large each request is. To add one, add a row in payloads.cc.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "benchmarks/rpc-bench/load/random.h"

namespace rpc::bench {

class Config;

/// All calling threads share one, so it keeps no state but the caller's `random`.
class PayloadGenerator {
 public:
  virtual ~PayloadGenerator() = default;

  virtual std::size_t next_size(Random& random) const = 0;
  virtual std::size_t smallest() const = 0;
  virtual std::size_t largest() const = 0;
};

using SharedPayloads = std::shared_ptr<const PayloadGenerator>;

struct PayloadKind {
  /// What --payload takes.
  std::string_view name;
  /// `size` is the workload's request size. May throw `BadUsage`.
  SharedPayloads (*make)(std::size_t size, const Config& config);
};

std::span<const PayloadKind> payload_kinds();

SharedPayloads fixed_payloads(std::size_t size);

/// The generator that --payload names.
SharedPayloads chosen_payloads(std::size_t size, const Config& config);

}  // namespace rpc::bench
