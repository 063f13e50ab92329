#include "librpc/metadata.h"

#include <cstdint>

#include "lib/base/bytes.h"

namespace rpc {
namespace {

/// Starts each entry. Its key and its value follow.
struct EntryHeader {
  std::uint32_t key_bytes = 0;
  std::uint32_t value_bytes = 0;
};

/// Removes and returns the first entry of `rest`, or returns nullopt if it is incomplete.
std::optional<Metadata::Entry> take_entry(std::string_view& rest) {
  if (rest.size() < sizeof(EntryHeader)) return std::nullopt;
  const auto [key_bytes, value_bytes] = detail::load<EntryHeader>(as_bytes(rest).data());
  const std::string_view text = rest.substr(sizeof(EntryHeader));
  const std::size_t size = std::size_t{key_bytes} + value_bytes;
  if (text.size() < size) return std::nullopt;
  rest = text.substr(size);
  return Metadata::Entry(text.substr(0, key_bytes), text.substr(key_bytes, value_bytes));
}

void append_entry(std::string& bytes, const Metadata::Entry& entry) {
  const EntryHeader header{static_cast<std::uint32_t>(entry.first.size()),
                           static_cast<std::uint32_t>(entry.second.size())};
  bytes.append(as_text(detail::bytes_of(header))).append(entry.first).append(entry.second);
}

std::string without_key(std::string_view bytes, std::string_view key) {
  std::string kept;
  while (const auto entry = take_entry(bytes)) {
    if (entry->first != key) append_entry(kept, *entry);
  }
  return kept;
}

}  // namespace

Metadata::Metadata(std::initializer_list<Entry> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

std::optional<std::string_view> Metadata::find(std::string_view key) const {
  std::string_view rest = bytes_;
  while (const auto entry = take_entry(rest)) {
    if (entry->first == key) return entry->second;
  }
  return std::nullopt;
}

std::vector<Metadata::Entry> Metadata::entries() const {
  std::vector<Entry> all;
  std::string_view rest = bytes_;
  while (const auto entry = take_entry(rest)) all.push_back(*entry);
  return all;
}

// The arguments may point into this map, so the result is built in a separate string.
void Metadata::set(std::string_view key, std::string_view value) {
  std::string bytes = without_key(bytes_, key);
  append_entry(bytes, {key, value});
  bytes_ = std::move(bytes);
}

void Metadata::erase(std::string_view key) { bytes_ = without_key(bytes_, key); }

Metadata Metadata::from_bytes(Bytes bytes) {
  Metadata metadata;
  if (bytes.empty()) return metadata;
  // Copied before it is read, since a peer may still be able to write to shared memory.
  metadata.bytes_ = as_text(bytes);
  std::string_view rest = metadata.bytes_;
  while (take_entry(rest)) {
  }
  metadata.bytes_.resize(bytes.size() - rest.size());
  return metadata;
}

}  // namespace rpc
