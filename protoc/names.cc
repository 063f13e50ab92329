#include "protoc/names.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <vector>

namespace rpc::protoc {
namespace {

constexpr const char* kKeywords =
    " NULL alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char "
    "char16_t char32_t char8_t class co_await co_return co_yield compl concept const const_cast "
    "consteval constexpr constinit continue decltype default delete do double dynamic_cast else "
    "enum explicit export extern false float for friend goto if inline int long mutable namespace "
    "new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires return short signed sizeof static static_assert static_cast struct "
    "switch template this thread_local throw true try typedef typeid typename union unsigned using "
    "virtual void volatile wchar_t while xor xor_eq "
    // GCC's default dialect reserves these too.
    "linux typeof unix ";
constexpr const char* kGeneratedMembers =
    " AsyncService Client Service channel for_each_method kHasCoroutines ";

std::string escaped(const std::string& name, const char* reserved) {
  return absl::StrContains(reserved, " " + name + " ") ? name + "_" : name;
}

}  // namespace

std::string namespace_name(const std::string& package) {
  std::vector<std::string> parts = absl::StrSplit(package, '.');
  for (std::string& part : parts) part = escaped(part, kKeywords);
  return absl::StrJoin(parts, "::");
}

std::string function_name(const std::string& method) {
  return escaped(escaped(method, kKeywords), kGeneratedMembers);
}

}  // namespace rpc::protoc
