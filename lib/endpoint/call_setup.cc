#include "lib/endpoint/call_setup.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "lib/memory/access.h"

namespace rpc::detail {

absl::Status CallSetup::apply(const CallTarget& target, NewCall& call) {
  CallOptions& options = call.options;
  outgoing_ = {.method = call.method.id,
               .payload = call.payload,
               .parent = std::exchange(options.parent, nullptr),
               .metadata = options.metadata != nullptr ? *options.metadata : Metadata(),
               .timeout = options.timeout};
  if (const Request* const parent = outgoing_.parent) {
    parent_ = parent->stop_token();
    if (const std::optional<Duration> left = parent->time_left()) {
      outgoing_.timeout = std::min(*left, options.timeout.value_or(Duration::max()));
    }
  }
  if (target.is_intercepted()) {
    try {
      for (const ClientInterceptor& interceptor : target.shared->interceptors) {
        if (absl::Status status = interceptor(outgoing_); !status.ok()) return status;
      }
    } catch (...) {
      report(failure(absl::UnknownError("an interceptor threw"), Execution::kNotExecuted));
      throw;
    }
  }
  key_ = options.key;
  options.key = key_;
  options.metadata = &outgoing_.metadata;
  if (options.body != nullptr) options.body = &(body_ = *options.body);
  if (options.response_body != nullptr) {
    options.response_body = &(response_body_ = *options.response_body);
  }
  options.timeout = outgoing_.timeout;
  return absl::OkStatus();
}

void CallSetup::report(const Response& response) {
  parent_watch_.reset();
  std::exception_ptr first;
  for (auto observer = outgoing_.on_end.rbegin(); observer != outgoing_.on_end.rend(); ++observer) {
    try {
      (*observer)(response);
    } catch (...) {
      if (first == nullptr) first = std::current_exception();
    }
  }
  if (first != nullptr) std::rethrow_exception(first);
}

Callback CallSetup::wrap(std::shared_ptr<CallSetup> setup, Callback on_done) {
  return [setup = std::move(setup), on_done = std::move(on_done)](Response response) mutable {
    // The callback runs exactly once, even if an interceptor throws.
    std::exception_ptr exception;
    try {
      setup->report(response);
    } catch (...) {
      exception = std::current_exception();
    }
    Access::forward(response, on_done);
    if (exception != nullptr) std::rethrow_exception(exception);
  };
}

void CallSetup::cancel_with_parent(const std::shared_ptr<CallTarget>& target, CallId id) {
  // Cancel directly: for a call from another thread, `cancel_call` would go through the mailbox and
  // arrive after the request had been sent.
  if (parent_.stop_requested()) return target->cancel(id);
  if (parent_.stop_possible())
    parent_watch_.emplace(parent_, [target, id] { cancel_call(target, id); });
}

}  // namespace rpc::detail
