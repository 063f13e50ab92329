#include "benchmarks/rpc-bench/cluster/switchboard.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>

namespace rpc::bench {

using namespace std::chrono_literals;

void Switchboard::remove(int process) {
  std::erase_if(lines_, [process](const Line& line) { return line.process == process; });
}

bool Switchboard::has(int process) const {
  return std::ranges::find(lines_, process, &Line::process) != lines_.end();
}

void Switchboard::send_to_all(const Message& message) {
  for (const Line& line : lines_) line.link->send(message);
}

std::optional<Switchboard::Arrival> Switchboard::next() {
  const WallClock::time_point now = WallClock::now();
  // A pause of this process, as by Ctrl-Z, is not the others' silence.
  const Duration passed = std::min<Duration>(now - std::exchange(last_wait_, now), 500ms);
  for (Line& line : lines_) line.silent_for += passed;
  if (beats_ && now - last_beat_ >= 1s) {
    last_beat_ = now;
    send_to_all(message::Heartbeat{});
  }
  for (std::size_t tried = 0; tried < lines_.size(); ++tried) {
    if (std::optional<Arrival> arrival = take_from(lines_[++turn_ % lines_.size()])) {
      if (!std::holds_alternative<Sample>(arrival->message)) last_news_ = now;
      return arrival;
    }
  }
  wait();
  return std::nullopt;
}

std::optional<Switchboard::Arrival> Switchboard::take_from(Line& line) {
  const int process = line.process;
  try {
    while (std::optional<Message> message = line.link->receive()) {
      line.silent_for = {};
      if (std::holds_alternative<message::Heartbeat>(*message)) continue;
      return Arrival{process, *std::move(message)};
    }
    if (!silence_ || line.silent_for < *silence_) return std::nullopt;
    throw LinkClosed(fmt::format("has not answered for {:.0f} s", to_seconds(*silence_)));
  } catch (const LinkClosed& closed) {
    remove(process);
    return Arrival{process,
                   message::Failure{fmt::format("process {} {}", process, closed.what()), true}};
  }
}

void Switchboard::wait() {
  // Polling takes the CPU from a measured thread, so it is brisk only while much is happening.
  const int polling_ms = WallClock::now() - last_news_ < 100ms ? 1 : 20;
  int timeout_ms = 100;
  std::vector<pollfd> descriptors;
  for (const Line& line : lines_) {
    descriptors.push_back({line.link->fd(), POLLIN, 0});
    if (line.link->fd() < 0) timeout_ms = polling_ms;
  }
  poll(descriptors.data(), descriptors.size(), timeout_ms);
}

}  // namespace rpc::bench
