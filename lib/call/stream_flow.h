// The protocol of a stream: bytes in order in each direction, sent as the reader gives credit.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/base/byte_buffer.h"
#include "lib/base/list.h"
#include "lib/call/frames.h"
#include "lib/call/stream_reassembly.h"
#include "lib/packet/link.h"

namespace rpc::detail {

struct CallContext;
class StreamQueue;

/// The application's end of a stream. These methods must not run the application's code.
class StreamOwner {
 public:
  virtual ~StreamOwner() = default;

  /// What follows the bytes that were taken.
  enum class Rest : std::uint8_t { kNothingYet, kMoreBytes, kEnd };

  /// Swaps `empty` with the oldest buffer of written bytes.
  virtual Rest take_written(ByteBuffer& empty) = 0;
  /// More may be written while the total is below `offset`.
  virtual void on_write_limit(std::uint64_t offset) = 0;
  /// The peer has received all the data, and the end of the stream.
  virtual void on_delivered() = 0;

  virtual void on_bytes(Bytes bytes) = 0;
  virtual void on_peer_closed() = 0;

  /// Called on a callee's stream when the caller has stopped waiting.
  virtual void on_abandoned(const absl::Status& reason) = 0;
};

/// Flow control for one side of a stream. The link retransmits frames, so only unsent bytes are
/// buffered here.
class StreamFlow : public ListNode<StreamQueue> {
 public:
  /// A stream buffers up to three windows: one being read, one received, and one being sent.
  static constexpr std::size_t memory_for(std::size_t window_bytes) { return 3 * window_bytes; }

  StreamFlow(StreamOwner& owner, bool is_caller) : owner_(owner), is_caller_(is_caller) {}
  ~StreamFlow() { RPC_ASSERT(link_ == nullptr); }

  StreamOwner& owner() const { return owner_; }

  /// Binds the stream to a call. A caller's stream can be reattached for a retry, unless
  /// `has_transferred`.
  void attach(Link& link, wire::CallKey key);
  void detach();
  bool has_transferred() const { return sent_ != 0 || received_.end() != 0; }

  /// Called when the owner has written or closed. It has written at least `total` bytes so far.
  /// Returns false, and fails the call, if there is no memory for them.
  bool on_written(std::uint64_t total);
  /// Called when the reader has consumed `total` bytes, and holds or is assembling a message of
  /// `message_bytes`. Returns false if there is no memory for that message.
  bool on_read(std::uint64_t total, std::size_t message_bytes);

  /// Each returns false for a malformed frame.
  bool on_data(Bytes body);
  bool on_credit(Bytes body);

 private:
  friend class StreamQueue;

  /// Writes the frames of one turn, and returns their bytes.
  std::size_t take_turn();
  std::size_t write_credit();
  std::size_t write_data();
  bool has_frames() const;
  bool awaits_credit() const { return !sending_.empty() && sent_ == send_limit_; }
  void wake();
  void grow_window();
  std::size_t large_output_bytes() const;
  bool may_charge(std::size_t old_bytes, std::size_t new_bytes) const;
  void update_charge();
  void set_charge(std::size_t bytes);

  StreamOwner& owner_;
  const bool is_caller_;
  /// These three are valid while the stream is attached.
  Link* link_ = nullptr;
  CallContext* context_ = nullptr;
  wire::CallKey key_ = {};

  /// The window of each direction. It doubles with traffic, so that idle streams cost little.
  std::uint32_t window_ = wire::StreamOffset::kInitialWindow;
  /// The bytes that had moved, and the time, when `grow_window` last measured the rate.
  std::uint64_t measured_bytes_ = 0;
  Time measured_at_;
  /// The bytes that a callee's stream charges to its peer's memory share, and the part of them for
  /// the message being read.
  std::size_t charge_ = 0;
  std::size_t message_bytes_ = 0;

  ByteBuffer sending_;
  std::size_t sending_position_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t send_limit_ = 0;
  bool owner_has_more_ = false;
  bool is_owner_closed_ = false;
  bool has_sent_final_ = false;

  StreamReassembly received_;
  std::uint64_t read_ = 0;
  std::uint64_t receive_limit_ = 0;
  std::optional<std::uint64_t> final_size_;
  bool has_received_all_ = false;
  bool is_credit_due_ = false;
};

/// Serves a session's streams round-robin. A link sends in order, so it is given only a little
/// stream data at a time, which bounds the head-of-line blocking of calls.
class StreamQueue {
 public:
  static constexpr std::uint32_t kMaxPacketsAtOnce = 32;

  bool empty() const { return ready_.empty(); }
  void add(StreamFlow& stream) { ready_.push_back(stream); }

  /// Whether the link has sent everything from the last `fill`.
  bool may_fill(const Link& link) const { return link.has_sent(position_); }
  void fill(Link& link);

 private:
  List<StreamFlow, StreamQueue> ready_;
  std::uint64_t position_ = 0;
};

}  // namespace rpc::detail
