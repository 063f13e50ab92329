// Keeps one stream full on each flow. A message counts once its reader confirms it.
#include <librpc/codec.h>
#include <librpc/stream.h>

#include <cstring>
#include <deque>

#include "benchmarks/rpc-bench/load/client.h"
#include "benchmarks/rpc-bench/load/responder.h"

namespace rpc::bench {
namespace {

class StreamWriter final : public Client {
 public:
  using Client::Client;

  void start(std::span<Flow> flows) override {
    for (Flow& flow : flows) {
      const CallTag first{random_.next()};
      absl::StatusOr<ClientStream> stream =
          flow.session.open_stream(thread_.traffic, std::as_bytes(std::span(&first, 1)));
      if (!stream.ok()) return fail(flow, stream.status());
      OpenStream& open = streams_.emplace_back(OpenStream{*std::move(stream), flow, first});
      open.stream.read_each([this, &open](Bytes report) { count(open, report); },
                            [this, &open](const absl::Status& status) { on_end(open, status); });
      fill(open);
    }
  }

  std::uint64_t outstanding() const override { return made_ - tally_.completed; }

 private:
  struct OpenStream {
    ClientStream stream;
    Flow& flow;
    CallTag next_tag;
    /// The messages that the server has yet to confirm.
    std::uint64_t unread = 0;
  };

  void fill(OpenStream& open) {
    const bool sizes_vary = traffic_.requests.vary();
    const std::uint64_t allowed = limit_ - made_;
    std::span message(buffer_.data(), traffic_.requests.largest);
    std::uint64_t written = 0;
    absl::Status refusal;
    for (; written < allowed; ++written) {
      const CallTag tag{open.next_tag.bits + written};
      if (sizes_vary) message = {message.data(), traffic_.requests.draw(random_)};
      std::memcpy(message.data(), &tag, sizeof(tag));
      if (verify_) write_pattern(message, tag);
      if (absl::Status status = open.stream.write(message); !status.ok()) [[unlikely]] {
        refusal = std::move(status);
        break;
      }
    }
    open.next_tag.bits += written;
    open.unread += written;
    made_ += written;

    if (refusal.ok()) return open.stream.close_writes();
    // A full stream and one that failed for lack of memory give the same cause, so check its
    // status.
    const bool is_full = cause_of(refusal) == Cause::kOverloaded && open.stream.status().ok();
    if (!is_full) return fail(open.flow, refusal);
    open.stream.on_writable([this, &open] { fill(open); });
  }

  void count(OpenStream& open, Bytes report) {
    ReadReport read;
    if (!TrivialCodec::decode(report, read) || read.messages > open.unread) {
      return fail(open.flow,
                  absl::DataLossError("its reader reported messages that were not sent"));
    }
    open.unread -= read.messages;
    open.flow.payload_bytes += read.bytes;
    tally_.completed += read.messages;
    tally_.payload_bytes += read.bytes;
    if (made_ == limit_ && outstanding() == 0) on_drained();
  }

  void on_end(const OpenStream& open, const absl::Status& status) {
    // Once everything has been read, the run may be over and the server gone.
    if (made_ == limit_ && open.unread == 0) return;
    const std::string loss = "it ended with " + std::to_string(open.unread) + " messages unread";
    fail(open.flow, status.ok() ? absl::DataLossError(loss) : status);
  }

  void fail(const Flow& flow, const absl::Status& status) {
    if (abandoned_) return;
    abandon();
    ++tally_.failed;
    report_failure("a stream", flow, status);
  }

  /// It has room for a tag even if the messages are too short to carry one.
  std::vector<std::byte> buffer_ =
      std::vector<std::byte>(traffic_.requests.largest + sizeof(CallTag));
  std::deque<OpenStream> streams_;
};

}  // namespace

std::unique_ptr<Client> make_stream_writer(const Plan& plan, ThreadId id, WorkerHost& host) {
  return std::make_unique<StreamWriter>(plan, id, host);
}

}  // namespace rpc::bench
