#include "apps/smr/state_machine.h"

#include <span>
#include <utility>

namespace apps::smr {

const std::string* StateMachine::apply(const Command& command) {
  std::string key(command.key);
  if (command.value) {
    if (is_new(command)) values_[std::move(key)] = *command.value;
    return nullptr;
  }
  const auto entry = values_.find(key);
  return entry != values_.end() ? &entry->second : nullptr;
}

std::string StateMachine::encode() const {
  std::string snapshot(FieldCodec::size(*this), '\0');
  FieldCodec::encode(*this, std::as_writable_bytes(std::span(snapshot)));
  return snapshot;
}

bool StateMachine::is_new(const Command& put) {
  constexpr std::size_t kRememberedWriters = 100'000;
  if (recent_writers_.size() == kRememberedWriters) {
    older_writers_ = std::exchange(recent_writers_, {});
  }
  const auto older = older_writers_.find(put.writer);
  const std::uint64_t known = older != older_writers_.end() ? older->second : 0;
  std::uint64_t& last = recent_writers_.try_emplace(put.writer, known).first->second;
  if (put.sequence <= last) return false;
  last = put.sequence;
  return true;
}

}  // namespace apps::smr
