#include "tests/scenarios/cargo.h"

#include <algorithm>
#include <memory>

namespace rpc::test::scenarios {
namespace {

/// It is above a stream's first window, and within every scenario's `max_message_bytes`.
constexpr std::uint64_t kMostMessageBytes = 30'000;

/// One direction of a stream, as one side has got through it.
struct Messages {
  Buffer next() const { return pattern(sizes[done], seed + done); }
  bool is_complete() const { return done == sizes.size(); }

  Stream stream;
  std::span<const std::size_t> sizes;
  std::uint64_t seed;
  std::size_t done = 0;
};

void write_all(Messages messages, absl::AnyInvocable<void()> then) {
  const Stream stream = messages.stream;
  for (; !messages.is_complete(); ++messages.done) {
    if (!stream.is_writable()) {
      return stream.on_writable(
          [messages, then = std::move(then)]() mutable { write_all(messages, std::move(then)); });
    }
    if (!stream.write(messages.next()).ok()) break;
  }
  then();
}

// A reader now and then pauses, which is what makes its writer run out of credit.
void read_all(Stage& stage, Messages messages, Time pause_limit,
              absl::AnyInvocable<void(const Messages&)> then) {
  const Stream stream = messages.stream;
  bool pauses = false;
  for (std::optional<Bytes> message; !pauses && (message = stream.try_read()); ++messages.done) {
    if (messages.is_complete() || !same_bytes(*message, messages.next())) {
      return stage.require(false, "a stream has the wrong message");
    }
    stage.count("stream messages");
    pauses = stage.verdict.violation.empty() && stage.dice.chance(0.05);
  }
  if (stream.is_at_end()) return then(messages);
  auto go_on = [&stage, messages, pause_limit, then = std::move(then)]() mutable {
    read_all(stage, messages, pause_limit, std::move(then));
  };
  if (!pauses) return stream.on_readable(std::move(go_on));
  const Duration most = std::min<Duration>(pause_limit - stage.network().now(), 5ms);
  stage.network().schedule(stage.dice.any_scale(most), std::move(go_on));
}

}  // namespace

Cargo::Cargo(Stage& stage, absl::FunctionRef<std::size_t()> any_body_size)
    : stage_(&stage), seed_(stage.dice.next()), has_stream_(stage.dice.chance(0.4)) {
  Dice& dice = stage.dice;
  const double body_share = has_stream_ ? 0.2 : 0.8;
  if (dice.chance(body_share)) request_bytes_ = any_body_size();
  if (dice.chance(body_share)) response_bytes_ = any_body_size();
  if (dice.chance(0.6)) response_room_ = response_bytes_ + dice.one_of({0, 0, 100});
  if (dice.chance(0.1)) response_room_ = response_bytes_ - (response_bytes_ != 0 ? 1 : 0);
  const std::size_t longest = std::max(request_bytes_, response_bytes_);
  piece_bytes_ = 1 + longest / dice.one_of({1, 2, 7, 100});
  if (request_bytes_ > 1) {
    using enum Placement;
    placement_ =
        dice.one_of({kPool, kPool, kPlaced, kPlaced, kPlaced, kPlaced, kTooSmall, kRefused});
  }
  if (!has_stream_) return;
  for (std::vector<std::size_t>* const sizes : {&uploads_, &downloads_}) {
    sizes->resize(dice.any_scale(40));
    for (std::size_t& size : *sizes) size = dice.any_scale(kMostMessageBytes);
  }
}

Body Cargo::lend_body(std::size_t size, std::uint64_t seed) const {
  return stage_->memory.body(pattern(size, seed), piece_bytes_);
}

void Cargo::run_caller(const ClientStream& stream, Time deadline, Callback on_done) {
  stream_ = stream;
  write_all({stream, uploads_, seed_}, [stream] { stream.close_writes(); });
  read_all(*stage_, {stream, downloads_, ~seed_}, deadline,
           [this, on_done = std::move(on_done)](const Messages& read) mutable {
             downloads_read_ = read.done;
             std::exchange(stream_, std::nullopt)->finish(std::move(on_done));
           });
}

bool Cargo::explains(Cause cause, Execution execution) const {
  if (execution == Execution::kExecuted) {
    return cause == Cause::kMessageTooLarge && is_response_too_large();
  }
  return execution == Execution::kNotExecuted &&
         ((cause == Cause::kMessageTooLarge && placement_ == Placement::kTooSmall) ||
          (cause == Cause::kRejected && placement_ == Placement::kRefused));
}

void Cargo::check_response(const Response& response, bool is_answered) const {
  if (empty()) return;
  const Body& body = response.body();
  stage_->require(same_bytes(contents_of(body), pattern(is_answered ? response_bytes_ : 0, ~seed_)),
                  "a response has the wrong body");
  if (!is_answered) return;
  const bool fits = response_bytes_ != 0 && response_bytes_ <= response_room_;
  stage_->require(stage_->memory.holds(body) == fits, "a response's body is in the wrong place");
  stage_->require(!response.ok() || !is_response_too_large(), "a body that did not fit passed");
  stage_->require(downloads_read_ == downloads_.size(), "an answer overtook a stream's messages");
  if (has_stream_) stage_->count("streams");
}

absl::StatusOr<Destination> Cargo::place(const IncomingBody& body) const {
  stage_->require(body.size == request_bytes_, "a body was announced with the wrong size");
  if (placement_ == Placement::kRefused) return absl::NotFoundError("");
  if (placement_ == Placement::kPool) return Destination();
  const std::size_t size =
      placement_ == Placement::kTooSmall ? body.size - 1 : body.size + seed_ % 2;
  return stage_->memory.destination(size, piece_bytes_ + 1);
}

void Cargo::take_request(Request& request) const {
  if (empty()) return;
  stage_->require(same_bytes(contents_of(request.body()), pattern(request_bytes_, seed_)) &&
                      request.stream().has_value() == has_stream_,
                  "a request has the wrong body");
  const bool is_placed = stage_->memory.holds(request.body());
  stage_->require(placement_ == (is_placed ? Placement::kPlaced : Placement::kPool),
                  "a request's body is in the wrong place");
  if (is_placed) stage_->count("placed bodies");
  request.response_body() = lend_body(response_bytes_, ~seed_);
}

void Cargo::run_callee(const Stream& stream, absl::AnyInvocable<void()> answer) const {
  // Whichever of those who share it lets go last gives the answer.
  std::shared_ptr<void> pending(
      nullptr,
      [answer = std::make_shared<decltype(answer)>(std::move(answer))](void*) { (*answer)(); });
  write_all({stream, downloads_, ~seed_}, [pending] {});
  if (stage_->dice.chance(0.2)) pending.reset();
  read_all(*stage_, {stream, uploads_, seed_}, kNever,
           [stage = stage_, pending](const Messages& read) {
             stage->require(read.is_complete() || !read.stream.status().ok(),
                            "a stream ended well without all of its messages");
           });
}

}  // namespace rpc::test::scenarios
