#include "apps/kv/store.h"

#include <absl/strings/str_cat.h>

#include <atomic>
#include <map>
#include <random>
#include <string>
#include <thread>

#include "tests/support/catch.h"

namespace apps::kv {
namespace {

/// The keys sort as their numbers do.
std::string make_key(std::int64_t number) {
  return absl::StrCat(absl::Dec(number, absl::kZeroPad10));
}

}  // namespace

TEST_CASE("The store behaves as an ordered map while it grows and empties") {
  using Model = std::map<std::string, std::string>;
  Store store;
  Model model;
  std::mt19937 random(1);
  for (const unsigned put_percent : {90, 50, 0, 90}) {
    for (int step = 0; step < 8000; ++step) {
      const unsigned number = random() % 1000;
      // The empty key and bytes above 127 have their own places in the order.
      const std::string key = number == 0 ? "" : static_cast<char>(number) + make_key(number);
      if (random() % 100 < put_percent) {
        store.put(key, model[key] = std::to_string(step));
      } else if (store.erase(key) != (model.erase(key) == 1)) {
        FAIL("erase was wrong about " << number);
      }
    }
    for (const auto& [key, value] : model) {
      const std::string* found = store.find(key);
      REQUIRE((found != nullptr && *found == value));
    }
    CHECK(store.find("absent") == nullptr);
    for (const std::string from : {"", "m", "\xf0"}) {
      Model scanned;
      store.scan(from, [&](const std::string& key, const std::string& value) {
        return (scanned.empty() || scanned.rbegin()->first < key) &&
               scanned.emplace(key, value).second;
      });
      CHECK((scanned == Model(model.lower_bound(from), model.end())));
    }
  }
}

TEST_CASE("A scan that has stopped in a page does not hold up writes to it") {
  Store store;
  store.put("a", "old");
  store.scan("", [&](const std::string& /*key*/, const std::string& value) {
    std::jthread([&] { store.put("a", "new"); }).join();
    CHECK(value == "old");
    return true;
  });
  CHECK(*store.find("a") == "new");
}

TEST_CASE("Scans see every earlier put, once and in order, while pages split and go") {
  constexpr int kKeys = 2000;
  // Even keys stay. Runs of other keys come and go between them.
  Store store;
  std::atomic<int> finished_round = 0;
  const auto write_round = [&](int round) {
    for (int key = 0; key < kKeys; key += 2) store.put(make_key(key), make_key(round));
    for (int extra = 0; extra < 400; ++extra) {
      store.put(make_key(2 * round + 1) + make_key(extra), "");
      store.erase(make_key(2 * round - 1) + make_key(extra));
    }
    finished_round = round;
  };
  write_round(1);
  std::atomic<int> scans = 0;
  std::atomic<int> wrong_scans = 0;
  {
    const std::jthread scanner([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++scans) {
        const std::string least_value = make_key(finished_round);
        int expected = 0;
        store.scan("", [&](const std::string& key, const std::string& value) {
          if (value.empty()) return true;
          if (key != make_key(expected) || value < least_value) return false;
          expected += 2;
          return true;
        });
        wrong_scans += expected != kKeys ? 1 : 0;
      }
    });
    for (int round = 2; round < 30 || scans < 30; ++round) write_round(round);
  }
  CHECK(wrong_scans == 0);
}

}  // namespace apps::kv
