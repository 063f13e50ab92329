// Endpoints on the two hosts that two_hosts.sh makes, all polled by the test's thread. The working
// directory holds the credentials.
#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <string>
#include <vector>

#include "librpc/endpoint.h"
#include "tests/support/captured_log.h"
#include "tests/support/catch.h"

namespace rpc::test {

struct Host {
  std::string name;
  std::string ip;
};

inline const Host kNear{"near", "10.9.0.1"};
inline const Host kFar{"far", "10.9.0.2"};

/// Replaces `file` at once with the concatenation of `parts`, as a tool that deploys secrets does.
void install(const std::string& file, const std::vector<std::string>& parts);

/// The options for the certificate `name`, which trust the authorities in the file `authorities`.
Options certified(const std::string& name, const std::string& authorities);

class TwoHosts {
 protected:
  static constexpr MethodId kEcho = 1;

  TwoHosts() { logger()->set_level(spdlog::level::warn); }

  /// It serves `kEcho`, and has no address unless `options` gives one.
  Endpoint& start(const Host& host, Options options = {});
  /// The same, on a free port of the host's address.
  Endpoint& start_server(const Host& host, Options options = {});

  void run_until(absl::FunctionRef<bool()> done);

  /// Makes one call, and requires an answer to be intact.
  absl::Status echo(const Session& session, std::size_t size = 32);
  /// Requires a call to fail for `cause` and never to reach a handler. Returns the message.
  std::string refusal(const Session& session, Cause cause);

  std::string log() const { return log_.text(); }

  /// The session of the latest request that any endpoint served.
  Session last_caller;

 private:
  CapturedLog log_;
  std::size_t requests_served_ = 0;
  std::deque<Endpoint> endpoints_;
};

}  // namespace rpc::test
