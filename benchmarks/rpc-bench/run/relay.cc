#include "benchmarks/rpc-bench/run/relay.h"

#include <fmt/format.h>

#include "benchmarks/rpc-bench/cluster/interrupt.h"
#include "benchmarks/rpc-bench/cluster/switchboard.h"

namespace rpc::bench {

RunRecord relay(Link& conductor, Link& member, int process, Duration silence, Collector collector) {
  Switchboard board(true, silence);
  board.add(0, conductor);
  board.add(process, member);
  std::vector<std::string> errors;
  bool told_of_interrupt = false;
  while (!board.empty()) {
    if (was_interrupted && !std::exchange(told_of_interrupt, true)) {
      conductor.send(message::Failure{fmt::format("process {}: {}", process, kInterruptedText)});
    }
    std::optional<Switchboard::Arrival> arrival = board.next();
    if (!arrival) continue;
    Message& news = arrival->message;
    if (arrival->from == process) {
      if (board.has(0)) conductor.send(news);
      if (const auto* sample = std::get_if<Sample>(&news)) collector.add(*sample);
      if (auto* record = std::get_if<ProcessRecord>(&news)) {
        collector.add(std::move(*record));
        board.remove(process);
      }
    } else if (auto* end = std::get_if<message::End>(&news)) {
      return collector.take(std::move(end->errors));
    } else if (const auto* failure = std::get_if<message::Failure>(&news)) {
      errors.push_back(failure->reason);
      member.send(message::Stop{Ending::kFailed});
      member.send(message::Finish{});
    } else {
      member.send(news);
    }
  }
  return collector.take(std::move(errors));
}

}  // namespace rpc::bench
