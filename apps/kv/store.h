// An ordered map that one thread writes while others scan it.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/functional/function_ref.h>

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace apps::kv {

/// A scan must not hold up the writer, which is the endpoint's thread, even if the scanning thread
/// loses its CPU. So the map is cut into small pages, a scan takes the lock only to get its next
/// page, and the writer copies a page that a scan is reading.
class Store {
 public:
  Store();

  // Only the writing thread may call these three. The pointer is valid until its next change.
  const std::string* find(std::string_view key) const;
  void put(std::string_view key, std::string_view value);
  bool erase(std::string_view key);

  /// Any thread may scan. Visits the entries in order, from `from` on, until `visit` returns false.
  /// It sees every change made before it began, and may see later ones.
  void scan(std::string_view from,
            absl::FunctionRef<bool(const std::string& key, const std::string& value)> visit) const;

 private:
  // With std::less, Abseil would take only its own string_view as a key.
  struct ByBytes {
    using is_transparent = void;
    bool operator()(std::string_view left, std::string_view right) const { return left < right; }
  };
  using Page = absl::btree_map<std::string, std::string, ByBytes>;
  /// Each page is stored under the least key that it may hold, and the first under the empty key.
  using Pages = absl::btree_map<std::string, std::shared_ptr<Page>, ByBytes>;

  static Page& unshare(std::shared_ptr<Page>& page);
  void split(Page& page);

  /// Scans hold this to take and release pages. The writer needs no lock to read.
  mutable std::mutex mutex_;
  Pages pages_;
};

}  // namespace apps::kv
