// Runs a blocking call away from the endpoint's thread.
#pragma once

#include <absl/status/status.h>

#include <string_view>
#include <system_error>
#include <utility>

#include "lib/base/start_thread.h"
#include "lib/net/system_error.h"

namespace rpc::net {

/// Nothing joins the thread, so `work` must own all that it uses. `purpose` completes the error
/// "cannot start a thread to ...".
template <typename Work>
absl::Status start_detached_thread(std::string_view purpose, Work work) {
  try {
    detail::start_thread(std::move(work)).detach();
  } catch (const std::system_error& error) {
    return system_error(error.code().value(), detail::concat("cannot start a thread to ", purpose));
  }
  return absl::OkStatus();
}

}  // namespace rpc::net
