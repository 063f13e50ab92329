#include "transports/sim/event_queue.h"

namespace rpc::sim {

bool EventQueue::step(Time limit) {
  if (heap_.empty() || heap_.front().due > limit) {
    if (limit != kNever) now_ = std::max(now_, limit);
    return false;
  }
  Timer& timer = *heap_.front().timer;
  now_ = heap_.front().due;
  disarm(timer);
  timer.on_fire_();
  return true;
}

void EventQueue::arm(Timer& timer, Time due) {
  if (timer.position_ == Timer::kDisarmed) {
    timer.position_ = heap_.size();
    heap_.emplace_back();
  }
  sift(timer.position_, {std::max(due, now_), next_order_++, &timer});
}

void EventQueue::disarm(Timer& timer) {
  const std::size_t position = std::exchange(timer.position_, Timer::kDisarmed);
  const Entry last = heap_.back();
  heap_.pop_back();
  if (position < heap_.size()) sift(position, last);
}

void EventQueue::sift(std::size_t position, Entry entry) {
  while (position > 0) {
    const std::size_t parent = (position - 1) / 2;
    if (!(entry < heap_[parent])) break;
    place(position, heap_[parent]);
    position = parent;
  }
  for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1] < heap_[child]) ++child;
    if (!(heap_[child] < entry)) break;
    place(position, heap_[child]);
    position = child;
  }
  place(position, entry);
}

void EventQueue::place(std::size_t position, const Entry& entry) {
  heap_[position] = entry;
  entry.timer->position_ = position;
}

}  // namespace rpc::sim
