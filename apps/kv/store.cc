#include "apps/kv/store.h"

#include <absl/cleanup/cleanup.h>

#include <iterator>
#include <optional>
#include <utility>

namespace apps::kv {
namespace {

// A page is kept small enough to copy in microseconds.
constexpr std::size_t kMaxPageEntries = 128;

template <typename Pages>
auto page_of(Pages& pages, std::string_view key) {
  return std::prev(pages.upper_bound(key));
}

}  // namespace

Store::Store() { pages_.emplace("", std::make_shared<Page>()); }

const std::string* Store::find(std::string_view key) const {
  const Page& page = *page_of(pages_, key)->second;
  const auto entry = page.find(key);
  return entry != page.end() ? &entry->second : nullptr;
}

void Store::put(std::string_view key, std::string_view value) {
  const auto place = page_of(pages_, key);
  const std::lock_guard lock(mutex_);
  Page& page = unshare(place->second);
  page[key] = value;
  if (page.size() > kMaxPageEntries) split(page);
}

bool Store::erase(std::string_view key) {
  const auto place = page_of(pages_, key);
  if (!place->second->contains(key)) return false;
  const std::lock_guard lock(mutex_);
  Page& page = unshare(place->second);
  page.erase(key);
  if (page.empty() && place != pages_.begin()) pages_.erase(place);
  return true;
}

Store::Page& Store::unshare(std::shared_ptr<Page>& page) {
  if (page.use_count() > 1) page = std::make_shared<Page>(*page);
  return *page;
}

void Store::split(Page& page) {
  const auto middle = std::next(page.begin(), kMaxPageEntries / 2);
  const auto upper =
      std::make_shared<Page>(std::make_move_iterator(middle), std::make_move_iterator(page.end()));
  page.erase(middle, page.end());
  pages_.emplace(upper->begin()->first, upper);
}

void Store::scan(std::string_view from,
                 absl::FunctionRef<bool(const std::string&, const std::string&)> visit) const {
  std::shared_ptr<const Page> page;
  const absl::Cleanup drop_page = [&] {
    const std::lock_guard lock(mutex_);
    page.reset();
  };
  for (std::optional<std::string> next(from); next;) {
    const std::string first = *std::exchange(next, std::nullopt);
    std::unique_lock lock(mutex_);
    auto place = page_of(pages_, first);
    page = place->second;
    if (++place != pages_.end()) next = place->first;
    lock.unlock();
    for (auto entry = page->lower_bound(first); entry != page->end(); ++entry) {
      if (!visit(entry->first, entry->second)) return;
    }
  }
}

}  // namespace apps::kv
