// A bound on something that several users share.
#pragma once

#include <cstddef>

#include "lib/base/assert.h"

namespace rpc::detail {

class Quota {
 public:
  explicit Quota(std::size_t limit) : limit_(limit), left_(limit) {}

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return limit_ - left_; }
  bool has_room(std::size_t amount = 1) const { return amount <= left_; }

  void acquire(std::size_t amount = 1) {
    RPC_ASSERT(has_room(amount));
    left_ -= amount;
  }

  void release(std::size_t amount = 1) {
    RPC_ASSERT(amount <= used());
    left_ += amount;
  }

 private:
  std::size_t limit_;
  std::size_t left_;
};

}  // namespace rpc::detail
