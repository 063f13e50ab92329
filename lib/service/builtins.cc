#include "librpc/builtins.h"

#include "lib/service/builtin_handlers.h"
#include "librpc/prometheus.h"

namespace rpc {

Handler detail::health_handler(const Endpoint& endpoint) {
  return [&endpoint](Request request) {
    if (endpoint.is_draining()) return request.fail(absl::UnavailableError("draining"));
    request.respond(as_bytes("serving"));
  };
}

void serve_builtins(Endpoint& endpoint) {
  endpoint.serve(kHealthMethod, detail::health_handler(endpoint));
  endpoint.serve(kMetricsMethod, [&endpoint](Request request) {
    request.respond(as_bytes(to_prometheus(endpoint.stats())));
  });
}

}  // namespace rpc
