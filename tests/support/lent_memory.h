// Memory that a test lends to the library, and that shows whether the library kept to its part.
#pragma once

#include <cstddef>
#include <deque>
#include <limits>
#include <list>
#include <span>
#include <string>

#include "librpc/body.h"
#include "tests/support/pattern.h"

namespace rpc::test {

/// Each piece lies between guard bytes. When a loan is released its guards are checked, and all of
/// it is overwritten, so that a late read gives wrong bytes and a late write shows in `audit`.
/// It must outlive its loans, and is for one thread at a time.
class LentMemory {
 public:
  static constexpr std::size_t kOnePiece = std::numeric_limits<std::size_t>::max();
  /// What fills the guards, a new destination and all that has been released.
  static constexpr std::byte kUnwritten{0xd7};

  /// A copy of `contents`, in pieces of `piece_bytes`. The library must not write to it.
  Body body(Bytes contents, std::size_t piece_bytes = kOnePiece);
  Destination destination(std::size_t size, std::size_t piece_bytes = kOnePiece);

  /// Whether the body is not empty, and lies wholly in one loan that is still out.
  bool holds(const Body& body) const;
  std::size_t outstanding() const { return loans_.size(); }

  /// The first misuse so far, or an empty string. A loan that is still out counts as one.
  std::string audit();

 private:
  struct Loan {
    std::span<std::byte> piece(std::size_t offset);

    std::size_t size;
    std::size_t piece_bytes;
    Buffer memory;
    /// What `memory` must still be, if it is only to be read.
    Buffer original = {};
  };

  template <typename List>
  List lend(std::size_t size, std::size_t piece_bytes);
  void release(std::list<Loan>::iterator loan);
  void check_oldest();
  void require(bool holds, const char* otherwise);

  std::list<Loan> loans_;
  /// Oldest first. Only the latest are kept, which bounds the memory of a long test.
  std::deque<Buffer> released_;
  std::size_t released_bytes_ = 0;
  std::string misuse_;
};

/// Its pieces, joined.
Buffer contents_of(const Body& body);

}  // namespace rpc::test
