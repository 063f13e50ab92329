#include "lib/net/host_port.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <charconv>

#include "lib/base/text.h"
#include "lib/net/socket_address.h"

namespace rpc::net {
namespace {

// The limit of DNS, with the dot that may end a name.
constexpr std::size_t kMaxHostBytes = 254;

absl::Status bad_address(std::string_view text, std::string_view problem) {
  constexpr std::size_t kMaxQuotedBytes = 80;
  return absl::InvalidArgumentError(detail::concat(
      "the address '", absl::CHexEscape(detail::to_absl(text.substr(0, kMaxQuotedBytes))),
      text.size() > kMaxQuotedBytes ? "...' " : "' ", problem));
}

bool is_name_character(unsigned char c) {
  return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
}

// Describes what is wrong with a host that had no brackets. Returns an empty string if it is valid.
std::string_view problem_with_host(std::string_view host) {
  if (host.find(':') != std::string_view::npos) {
    return "has several colons; an IPv6 address needs brackets, as in [::1]:31850";
  }
  if (host.size() > kMaxHostBytes) return "has a host name of over 253 characters";
  if (!std::ranges::all_of(host, is_name_character)) {
    return "has a character that no host name may have";
  }
  // The system's resolver would read 10.1 as 10.0.0.1, and 010.0.0.1 as octal.
  const bool looks_numeric = host.find_first_not_of("0123456789.") == std::string_view::npos;
  if (!host.empty() && looks_numeric && !SocketAddress::from_numeric(host, 0)) {
    return "has a bad IPv4 address; it needs four numbers from 0 to 255, with no leading zeros";
  }
  return {};
}

}  // namespace

absl::StatusOr<HostPort> parse_local_address(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(detail::to_absl(text));
  text = {trimmed.data(), trimmed.size()};
  HostPort address;
  if (text.empty()) return address;

  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return bad_address(text, "has no port; write host:port");
  }
  const std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    address.host = host.substr(1, host.size() - 2);
    if (address.host.find(':') == std::string::npos ||
        !SocketAddress::from_numeric(address.host, 0)) {
      return bad_address(text, "has no IPv6 address in its brackets, or an unknown interface");
    }
  } else {
    if (const std::string_view problem = problem_with_host(host); !problem.empty()) {
      return bad_address(text, problem);
    }
    address.host = absl::AsciiStrToLower(detail::to_absl(host));
  }

  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, address.port);
  if (error != std::errc() || stop != end) {
    return bad_address(text, "has a bad port; it must be a number from 0 to 65535");
  }
  return address;
}

absl::StatusOr<HostPort> parse_peer_address(std::string_view text) {
  absl::StatusOr<HostPort> address = parse_local_address(text);
  if (!address.ok()) return address;
  if (address->host.empty()) return bad_address(text, "has no host; write host:port");
  if (address->port == 0) return bad_address(text, "has port 0, on which no peer listens");
  return address;
}

std::string to_string(const HostPort& address) {
  const bool is_ipv6 = address.host.find(':') != std::string::npos;
  return detail::concat(is_ipv6 ? "[" : "", address.host, is_ipv6 ? "]:" : ":", address.port);
}

}  // namespace rpc::net
