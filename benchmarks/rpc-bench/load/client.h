// The half of a thread that makes the load, out of calls or of stream messages.
#pragma once

#include <librpc/session.h>

#include <cstdint>
#include <span>

namespace rpc::bench {

/// A session that carries load.
struct Flow {
  Session session;
  std::uint64_t payload_bytes = 0;
  /// Its place in `ThreadPlan::targets`.
  std::uint32_t target = 0;
};

/// A stream's message counts as a call, which ends when the server is known to have read it.
class Client {
 public:
  virtual ~Client() = default;

  /// `flows` must outlast the calls.
  virtual void start(std::span<Flow> flows) = 0;

  /// Lets only so many more calls start.
  virtual void allow(std::uint64_t calls) = 0;

  /// Starts no more calls, and counts no more failures.
  virtual void abandon() = 0;

  virtual std::uint64_t made() const = 0;
  virtual std::uint64_t outstanding() const = 0;
};

}  // namespace rpc::bench
