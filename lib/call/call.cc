#include "lib/call/call.h"

#include "lib/base/status.h"
#include "lib/base/text.h"
#include "lib/call/inbound_message.h"
#include "lib/call/outbound_message.h"

namespace rpc::detail {

CallAttachments CallAttachments::of(const CallOptions& options,
                                    std::shared_ptr<StreamFlow> stream) {
  return {options.metadata != nullptr ? *options.metadata : Metadata(),
          options.body != nullptr ? *options.body : Body(),
          options.response_body != nullptr ? *options.response_body : Destination(),
          std::move(stream)};
}

Call::Call(Caller& owner) : caller(owner) {}
Call::~Call() = default;

void fit_response(ResponseParts& response, std::span<std::byte> buffer, std::size_t body_room) {
  const auto fits = [&response](std::string_view part, std::size_t size, std::string_view option,
                                std::size_t room) {
    if (room == 0 || size <= room) return true;
    response.status = make_status(
        Cause::kMessageTooLarge,
        concat("the response's ", part, " has ", size, " bytes, but ", option, " holds ", room));
    return false;
  };
  fits("body", response.body.size(), "response_body", body_room);
  if (!fits("payload", response.payload.size(), "response_buffer", buffer.size()) ||
      buffer.empty() || response.payload.data() == buffer.data()) {
    return;
  }
  response.payload = {buffer.data(), copy_bytes(response.payload, buffer.data())};
  response.buffer = {};
}

}  // namespace rpc::detail
