// The sessions of an endpoint, by the keys that packets carry.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lib/protocol/connection.h"

namespace rpc::detail {

/// An index is reused at once. The token is what tells a session from the one before it.
class SessionTable {
 public:
  SessionTable(Context& context, const PreparedAlgorithm& default_algorithm)
      : context_(context), default_algorithm_(default_algorithm) {}

  std::size_t size() const { return connections_.size() - free_indexes_.size(); }
  bool is_full() const { return size() >= context_.config.max_sessions; }

  /// No index is this high.
  std::size_t index_limit() const { return connections_.size(); }

  Connection& add(bool is_initiator);
  void remove(std::uint32_t index);

  Connection* find(std::uint32_t index) const {
    return usually(index < connections_.size()) ? connections_[index].get() : nullptr;
  }

  /// A Reset comes from a peer that does not know the index.
  void index_by_token(Connection& connection);
  Connection* find_by_token(std::uint64_t token, bool is_initiator) const;

  /// A repeated Open must find the session that the first one made, until that is in use.
  void index_by_cookie(Connection& connection);
  void forget_cookie(const Connection& connection);
  Connection* find_by_cookie(std::uint64_t cookie) const;

  /// `visit` may add sessions, and may not remove any.
  template <typename Visit>
  void for_each(Visit visit) {
    for (std::uint32_t index = 0; index < connections_.size(); ++index) {
      if (Connection* connection = find(index)) visit(*connection);
    }
  }

 private:
  using Index = absl::flat_hash_map<std::uint64_t, Connection*>;

  /// An endpoint that connects to itself has both ends of the session.
  static std::uint64_t token_key(std::uint64_t token, bool is_initiator) {
    return is_initiator ? ~token : token;
  }

  Context& context_;
  const PreparedAlgorithm& default_algorithm_;
  std::vector<std::unique_ptr<Connection>> connections_;
  std::vector<std::uint32_t> free_indexes_;
  Index by_token_;
  Index by_cookie_;
};

}  // namespace rpc::detail
