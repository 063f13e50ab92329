// The calls that the peer makes on a session.
#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lib/memory/payload.h"
#include "lib/protocol/channel.h"
#include "lib/protocol/inbound_message.h"
#include "lib/protocol/outbound_message.h"

namespace rpc::detail {

/// Held by a request that will be answered later, and told when nobody waits any more. From then
/// on the session may be gone.
struct Deferral {
  std::atomic<bool> is_abandoned = false;
};

/// Remembers the last call of each slot, which is what keeps a call from running twice, and keeps
/// its answer for as long as that may have to be sent again.
class Callee {
 public:
  enum class Novelty : std::uint8_t { kNew, kCurrent, kOld, kNoSuchSlot, kTooManySlots };

  /// A request whose fragments have all arrived.
  struct Assembled {
    MsgBuf buffer;
    Time deadline;
  };

  explicit Callee(Channel& channel) : channel_(channel) {}

  /// Whether no request is arriving or running, and no large response is leaving.
  bool is_idle() const { return active_ == 0; }

  /// A new call takes over its slot, and then counts as running.
  Novelty admit(CallKey key);

  /// Makes a running call wait for its fragments.
  void expect_fragments(CallKey key, std::uint32_t size, Time deadline);

  /// Adds to the current call of a slot. It returns false for a fragment that does not belong, and
  /// fills in `whole` when the call is ready to run.
  bool on_fragment(CallKey key, const Fragment& fragment, std::optional<Assembled>& whole);

  /// For the current call of a slot.
  void on_cancel(CallKey key);

  void on_release(CallKey key);
  void on_grant(CallKey key, const wire::Grant& grant);
  void on_floor(std::uint64_t id);

  /// These need a running call.
  void defer(CallKey key, Deferral& deferral) { slots_[key.slot].deferral = &deferral; }
  void respond(CallKey key, Payload&& response);
  /// With a copy of a response that the channel `takes_small`.
  void respond_small(CallKey key, Bytes response);
  void fail(CallKey key, const absl::Status& status, Execution execution);

  Written write_answer(const QueuedFrame& frame, PacketWriter& writer);
  Written write_fragment(QueuedFrame& frame, PacketWriter& writer);
  Written write_grant(const QueuedFrame& frame, PacketWriter& writer);

  /// Frees the kept answers. The callee must be idle, and they must have been acknowledged.
  void trim();

  /// Abandons every call, and frees the slots.
  void clear();

 private:
  enum class State : std::uint8_t { kEnded, kResponded, kFailed, kReceiving, kRunning, kSending };

  /// What only large messages need.
  struct Transfer {
    std::optional<InboundMessage> request;
    Time deadline;
    OutboundMessage response;
    std::uint32_t unpooled_bytes = 0;
  };

  struct Slot {
    std::uint64_t id = 0;
    Deferral* deferral = nullptr;
    State state = State::kEnded;
    Execution execution = {};
    std::uint16_t code_and_cause = 0;
    /// The message of an error, or a response that the outbox only names.
    Payload answer;
    std::unique_ptr<Transfer> transfer;
  };

  Slot* find(CallKey key, State state) {
    if (key.slot >= slots_.size()) return nullptr;
    Slot& slot = slots_[key.slot];
    return slot.id == key.id && slot.state == state ? &slot : nullptr;
  }

  bool grow(std::uint32_t size);
  void end(Slot& slot);
  void end_active(Slot& slot);
  void set_responded(Slot& slot);
  void send_large(Slot& slot, CallKey key);

  Channel& channel_;
  /// Calls up to this id have ended.
  std::uint64_t floor_ = 0;
  /// The last id of slot 0, kept when `trim` frees the slots. A caller of one slot sends no Floor.
  std::uint64_t trimmed_id_ = 0;
  std::uint32_t active_ = 0;
  std::vector<Slot> slots_;
};

}  // namespace rpc::detail
