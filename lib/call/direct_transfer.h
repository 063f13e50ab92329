// The two sides of a long message that its receiver reads from the sender's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "lib/base/list.h"
#include "lib/call/frames.h"
#include "lib/memory/piece_list.h"
#include "lib/packet/link.h"
#include "librpc/direct_transfer.h"

namespace rpc::detail {

struct CallContext;

/// Linked into `CallContext::direct_transfers` while it waits for the transport.
struct DirectTransfer : ListNode<DirectTransfer> {
  DirectTransfer(Link& session, wire::CallKey call, bool of_response, bool sends)
      : link(session), key(call), is_response(of_response), is_sender(sends) {}

  Link& link;
  const wire::CallKey key;
  const bool is_response;
  const bool is_sender;
};

/// Answers each pull with an offer.
class DirectSender : public DirectTransfer {
 public:
  DirectSender(Link& session, CallContext& context, wire::CallKey call, bool of_response,
               const PieceList& bulk)
      : DirectTransfer(session, call, of_response, true), context_(context), bulk_(bulk) {}

  void on_pull(std::uint32_t offset, Bytes request);
  void advance();

  bool has_offered_all() const { return next_piece_ == bulk_.pieces().size(); }

 private:
  CallContext& context_;
  const PieceList& bulk_;
  std::unique_ptr<Exposure> exposure_;
  /// Where the next offer starts.
  std::size_t next_piece_ = 0;
  std::uint32_t offset_ = 0;
  bool has_declined_ = false;
};

/// Pulls one range of the bulk after another.
class DirectReceiver : public DirectTransfer {
 public:
  /// Returns null if the transport cannot read from this peer. With `may_borrow`, the transport may
  /// leave the bulk in the sender's memory instead of copying it to `destination`.
  static std::unique_ptr<DirectReceiver> start(Link& session, CallContext& context,
                                               wire::CallKey call, bool of_response,
                                               const PieceList& destination, bool may_borrow);
  DirectReceiver(Link& session, CallContext& context, wire::CallKey call, bool of_response,
                 const PieceList& destination, bool may_borrow, std::unique_ptr<DirectRead> read)
      : DirectTransfer(session, call, of_response, false),
        context_(context),
        destination_(destination),
        read_(std::move(read)),
        may_borrow_(may_borrow) {}

  /// The destination must be pooled memory.
  void allow_writes() { read_->allow_writes(destination_.hold(destination_.pieces().front())); }

  /// Each returns the state of the whole transfer.
  DirectState on_offer(wire::DirectHeader header, Bytes offer);
  DirectState advance();

  /// Returns the bytes read since the previous call.
  std::uint32_t take_new_bytes() { return offset_ - std::exchange(reported_, offset_); }
  bool is_reading() const { return is_linked(); }
  Time stalled_since() const { return read_->stalled_since(); }
  std::optional<Body> take_borrowed() { return std::move(borrowed_); }

 private:
  DirectState finish_step();
  void pull() const;

  CallContext& context_;
  const PieceList& destination_;
  std::unique_ptr<DirectRead> read_;
  bool may_borrow_;
  std::uint32_t offset_ = 0;
  std::uint32_t reported_ = 0;
  std::uint32_t step_bytes_ = 0;
  std::optional<Body> borrowed_;
};

}  // namespace rpc::detail
