// The frames of a session, from being queued until they are acknowledged.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/base/ring.h"
#include "lib/memory/payload.h"
#include "lib/protocol/host.h"
#include "lib/protocol/wire.h"

namespace rpc::detail {

/// A *small* message waits here as it will go on the wire, so sending it looks nothing up.
/// Any other frame is only named. Its bytes are written from the call's state each time that it is
/// sent, so one whose call has ended is simply skipped.
struct QueuedFrame {
  wire::FrameType type() const { return header.type; }
  CallKey call() const { return {header.slot, header.call_id}; }

  wire::FrameHeader header;
  Payload::Small payload = {};
  /// Of a fragment, once it has been sent.
  std::uint32_t index = 0;
  bool is_small = false;
  bool is_resend = false;
};

/// One ring holds the sent frames and then the unsent ones, so sending only moves a cursor, and a
/// packet's contents are a span of positions.
class Outbox {
 public:
  /// Whether a frame can be added without allocating.
  bool has_room() const { return !frames_.is_full(); }
  void make_room() { frames_.make_room(); }

  void push_name(wire::FrameType type, CallKey call) {
    make_room();
    QueuedFrame& frame = frames_.append();
    frame.header = {.type = type, .slot = call.slot, .call_id = call.id};
    frame.is_small = frame.is_resend = false;
  }

  /// There must be room, and `payload` must fit a `Payload::Small`. Returns the frame's position.
  std::uint32_t push_small(wire::FrameType type, CallKey call, MethodId method, Bytes payload) {
    const std::uint32_t position = frames_.end_position();
    QueuedFrame& frame = frames_.append();
    frame.header = {.type = type,
                    .slot = call.slot,
                    .method = method,
                    .size = static_cast<std::uint16_t>(payload.size()),
                    .call_id = call.id};
    frame.is_small = true;
    frame.is_resend = false;
    Payload::copy_small(payload, frame.payload);
    return position;
  }

  /// The small request that was pushed at `position`, unless it has been sent.
  QueuedFrame* find_unsent_request(std::uint32_t position, std::uint64_t call_id) {
    if (position - cursor_ >= unsent_count()) [[likely]] {
      return nullptr;
    }
    // Positions wrap, and a call may outlast that.
    QueuedFrame& frame = frames_[position];
    const bool is_same = frame.type() == wire::FrameType::kRequest &&
                         frame.header.call_id == call_id && frame.is_small && !frame.is_resend;
    return is_same ? &frame : nullptr;
  }

  bool has_unsent() const { return cursor_ != frames_.end_position(); }
  std::uint32_t unsent_count() const { return frames_.end_position() - cursor_; }

  /// The position of the first unsent frame.
  std::uint32_t cursor() const { return cursor_; }
  QueuedFrame& next() { return frames_[cursor_]; }
  void advance() { ++cursor_; }

  /// Queues the frames of a lost packet again.
  void resend(std::uint32_t begin, std::uint32_t end) {
    for (std::uint32_t position = begin; position != end; ++position) {
      QueuedFrame frame = frames_[position];
      frame.is_resend = true;
      if (frame.type() != kSkipped) frames_.push_back(frame);
    }
  }

  /// Passes over a frame that is no longer needed.
  void skip() { frames_[cursor_++].header.type = kSkipped; }

  void forget_before(std::uint32_t position) { frames_.pop_until(position); }
  void trim() { frames_.free_if_empty(); }

 private:
  static constexpr wire::FrameType kSkipped = {};

  Ring<QueuedFrame> frames_;
  std::uint32_t cursor_ = 0;
};

}  // namespace rpc::detail
