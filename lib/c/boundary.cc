#include "lib/c/boundary.h"

#include <new>
#include <string_view>

#include "librpc/version.h"

static_assert(LIBRPC_UNAUTHENTICATED == static_cast<int>(absl::StatusCode::kUnauthenticated));
static_assert(LIBRPC_EXECUTION_UNKNOWN == static_cast<int>(rpc::Execution::kUnknown) &&
              LIBRPC_EXECUTED == static_cast<int>(rpc::Execution::kExecuted));

librpc_status::librpc_status(const absl::Status& status, rpc::Execution handler_ran)
    : code(static_cast<librpc_code>(status.code())),
      execution(static_cast<librpc_execution>(handler_ran)),
      cause(rpc::cause_of(status)),
      message(status.message()) {}

namespace rpc::c {
namespace {
// It may stand for the outcome of a call, so it cannot promise that the handler did not run.
librpc_status out_of_memory(absl::ResourceExhaustedError("out of memory"), Execution::kUnknown);
}  // namespace

librpc_status* to_c(const absl::Status& status, Execution execution) noexcept {
  try {
    return status.ok() ? nullptr : new librpc_status(status, execution);
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

librpc_status* current_error() noexcept {
  try {
    try {
      throw;
    } catch (const std::invalid_argument& error) {
      return to_c(absl::InvalidArgumentError(error.what()));
    } catch (const UsageError& error) {
      return to_c(absl::FailedPreconditionError(error.what()));
    } catch (const std::bad_alloc&) {
      return &out_of_memory;
    } catch (const std::exception& error) {
      return to_c(absl::InternalError(error.what()), Execution::kUnknown);
    } catch (...) {
      return to_c(absl::InternalError("a callback threw"), Execution::kUnknown);
    }
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

Options to_options(const char* address, const char* const* settings) {
  Options options;
  for (; settings != nullptr && *settings != nullptr; ++settings) {
    const std::string setting = *settings;
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      throw std::invalid_argument("the setting '" + setting + "' is not of the form name=value");
    }
    options.settings[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  if (address != nullptr) options.address = address;
  return options;
}

}  // namespace rpc::c

// This view and that of a cause's name are of string literals, and so end in a zero.
// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
const char* librpc_version() { return rpc::version().data(); }

const char* librpc_status_cause(const librpc_status* status) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  return rpc::to_string(status != nullptr ? status->cause : rpc::Cause::kNone).data();
}

librpc_code librpc_status_code(const librpc_status* status) {
  return status != nullptr ? status->code : LIBRPC_OK;
}

const char* librpc_status_message(const librpc_status* status) {
  return status != nullptr ? status->message.c_str() : "";
}

librpc_execution librpc_status_execution(const librpc_status* status) {
  return status != nullptr ? status->execution : LIBRPC_EXECUTED;
}

void librpc_status_free(librpc_status* status) {
  if (status != &rpc::c::out_of_memory) delete status;
}
