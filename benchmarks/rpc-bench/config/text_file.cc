#include "benchmarks/rpc-bench/config/text_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {
namespace {

// The first limit is for reports, and is four times the size of one on 8,192 threads.
constexpr std::size_t kMaxFileBytes = 256 << 20;
constexpr std::size_t kMaxEditedBytes = 4 << 20;

Words words_of(absl::string_view line) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (const char letter : line) {
    if (quote == 0 && absl::ascii_isspace(letter)) {
      in_word = false;
      continue;
    }
    if (!in_word && letter == '#') break;
    if (!std::exchange(in_word, true)) words.emplace_back();
    const bool starts_value = words.back().empty() || words.back().ends_with('=');
    if (quote == 0 && starts_value && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) throw BadUsage("a quote is not closed");
  return words;
}

}  // namespace

std::string read_text_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) {
    const std::string_view part(block.data(), static_cast<std::size_t>(file.gcount()));
    if (part.find('\0') != std::string_view::npos) {
      throw BadUsage("{}: this is not UTF-8 text; if it is UTF-16, save it again as UTF-8", path);
    }
    text += part;
    if (text.size() > kMaxFileBytes) throw BadUsage("{}: over {} MiB", path, kMaxFileBytes >> 20);
  }
  if (!file.eof())
    throw BadUsage("cannot read {}: {}", path, std::generic_category().message(errno));
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

void read_lines(const std::string& path, const std::string& text,
                absl::FunctionRef<void(const Words&)> take) {
  if (text.size() > kMaxEditedBytes) throw BadUsage("{}: over {} MiB", path, kMaxEditedBytes >> 20);
  // Text that was copied from a web page often has no-break spaces.
  const std::string plain =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\xC2\xA0", " "}});
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    try {
      if (const Words words = words_of(line); !words.empty()) take(words);
    } catch (const BadUsage& error) {
      throw BadUsage("{}:{}: {}", path, number, error.what());
    }
  }
}

FlagLine::FlagLine(const Words& words)
    : name(words.front()), values(words.begin() + 1, words.end()) {
  if (name.starts_with("--")) name.erase(0, 2);
  if (const std::size_t sign = name.find('='); sign != std::string::npos) {
    if (sign + 1 < name.size()) values.insert(values.begin(), name.substr(sign + 1));
    name.erase(sign);
  } else if (!values.empty() && values.front() == "=") {
    values.erase(values.begin());
  }
}

}  // namespace rpc::bench
