// A device as DPDK names it: `name,key=value,...`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rpc::dpdk {

class Devargs {
 public:
  Devargs() = default;
  /// Trims whitespace around the parts, and expands a PCI address to its full form.
  explicit Devargs(std::string_view text);

  const std::string& name() const { return name_; }
  void rename(std::string name) { name_ = std::move(name); }
  bool is_pci() const;
  bool has_arguments() const { return !arguments_.empty(); }

  std::optional<std::string> get(std::string_view key) const;
  void set(std::string_view key, std::string_view value);
  void erase(std::string_view key);

  std::string text() const;

  bool operator==(const Devargs&) const = default;

 private:
  std::string name_;
  /// The text between commas, in order.
  std::vector<std::string> arguments_;
};

}  // namespace rpc::dpdk
