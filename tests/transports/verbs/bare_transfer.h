// One step of a direct transfer between two bare transports, with both messages open to forgery.
#pragma once

#include <functional>
#include <memory>

#include "lib/base/bytes.h"
#include "lib/memory/access.h"
#include "librpc/direct_transfer.h"
#include "tests/support/bare_transport.h"
#include "transports/verbs/direct_messages.h"

namespace rpc::verbs_test {

/// An offer of one piece.
struct Offer {
  verbs::ReadOffer header;
  verbs::OfferedWindow window;
};

struct BareLink {
  Transport& sender;
  Route to_reader;
  Transport& reader;
  Route to_sender;
  /// Lets both receive, and returns the time.
  std::function<Time()> step;
};

class BareTransfer {
 public:
  explicit BareTransfer(BareLink link) : link_(std::move(link)) {
    read = link_.reader.direct_transfers()->prepare_read(link_.to_sender, link_.step());
    REQUIRE(read != nullptr);
    request = detail::load<verbs::ReadRequest>(read->request().data());
  }

  /// Whether the sender took `request`. It waits for the window.
  bool expose(const MemoryPiece& piece) {
    const MsgBuf owner = MsgBuf::wrap({}, [is_held = is_held_] { *is_held = false; });
    *is_held_ = true;
    exposure = link_.sender.direct_transfers()->expose(link_.to_reader, detail::bytes_of(request),
                                                       {&piece, 1}, detail::Access::hold(owner, {}),
                                                       128, link_.step());
    if (exposure == nullptr || outcome_of(*exposure) != DirectState::kDone) return false;
    REQUIRE(exposure->offer().size() == sizeof(offer));
    offer = detail::load<Offer>(exposure->offer().data());
    return true;
  }

  /// Starts to read as much as `offer` says.
  void start() {
    received.assign(offer.window.size, std::byte{});
    const MemoryPiece destination{received, {}};
    read->start(detail::bytes_of(offer), {&destination, 1}, link_.step());
  }
  bool finish() { return outcome_of(*read) == DirectState::kDone; }
  bool fetch() {
    start();
    return finish();
  }

  /// Ends the exposure, and waits for the sender to let go of the memory.
  void revoke() {
    exposure.reset();
    REQUIRE(test::eventually([this] {
      link_.step();
      return !is_held();
    }));
  }
  bool is_held() const { return *is_held_; }

  test::Buffer received;
  verbs::ReadRequest request;
  Offer offer;
  std::unique_ptr<DirectRead> read;
  std::unique_ptr<Exposure> exposure;

 private:
  template <typename Side>
  DirectState outcome_of(Side& side) {
    REQUIRE(test::eventually([&] { return side.advance(link_.step()) != DirectState::kPending; }));
    return side.advance(link_.step());
  }

  BareLink link_;
  /// The transport's hold may outlive this object.
  std::shared_ptr<bool> is_held_ = std::make_shared<bool>(false);
};

}  // namespace rpc::verbs_test
