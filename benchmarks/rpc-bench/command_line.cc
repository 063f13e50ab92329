#include "benchmarks/rpc-bench/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>

namespace rpc::bench {
namespace {

void declare(CLI::App& app, const Flag& flag, SettingTexts& given) {
  constexpr std::array<std::string_view, 4> kTypeNames{"on|off", "N", "X", "TEXT"};
  const SettingSpec& spec = flag.spec;
  const std::string name(spec.name);
  const bool is_switch = spec.type == SettingType::kBool;
  const auto keep = [&given, name, is_switch](const CLI::results_t& values) {
    const std::string& value = values.back();
    if (value.starts_with("--") && !name.ends_with("_args"))
      throw BadUsage("--{} needs a value", name);
    given[name] = is_switch && value.empty() ? "on" : value;
    return true;
  };
  std::string type(spec.choices.empty() ? kTypeNames.at(static_cast<std::size_t>(spec.type))
                                        : spec.choices);
  // The default goes into the help text only. If CLI11 knew it, a bare switch would get that value.
  if (!spec.default_value.empty()) type += fmt::format(" [{}]", spec.default_value);
  app.add_option("--" + name, keep, std::string(spec.help))
      ->group(std::string(flag.group))
      ->option_text(type)
      ->type_size(is_switch ? 0 : 1, 1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// CLI11 takes the next argument as the value of `--name=`, so that is split into the name and an
// empty value first.
std::vector<std::string> split_empty_values(const CommandSyntax& syntax, Arguments arguments) {
  const auto takes_value = [&](std::string_view word) {
    return word.starts_with("--") && std::ranges::any_of(syntax.flags, [&](const Flag& flag) {
             return flag.spec.name == word.substr(2) && flag.spec.type != SettingType::kBool;
           });
  };
  std::vector<std::string> words;
  for (const std::string& word : arguments) {
    const std::string stem = word.substr(0, word.size() - 1);
    if (word.ends_with('=') && takes_value(stem)) {
      words.insert(words.end(), {stem, ""});
    } else {
      words.push_back(word);
    }
  }
  if (!words.empty() && takes_value(words.back())) throw BadUsage("{} needs a value", words.back());
  return words;
}

[[noreturn]] void refuse_unknown(const CommandSyntax& syntax, const std::string& word) {
  if (!word.starts_with('-')) {
    throw BadUsage("'{}' belongs to no flag; see rpc-bench {} --help", word, syntax.name);
  }
  const auto letters = [](std::string_view name) {
    std::string bare(name);
    std::erase_if(bare, [](char letter) { return letter == '-' || letter == '_'; });
    return bare;
  };
  const std::string typed = word.substr(0, word.find('='));
  for (const Flag& flag : syntax.flags) {
    if (letters(flag.spec.name) == letters(typed)) {
      throw BadUsage("{} has no flag {}; write --{}", syntax.name, typed, flag.spec.name);
    }
  }
  throw BadUsage("{0} has no flag {1}; see rpc-bench {0} --help", syntax.name, typed);
}

}  // namespace

CommandLine parse_command_line(const CommandSyntax& syntax, Arguments arguments) {
  CommandLine line;
  CLI::App app(std::string(syntax.summary), fmt::format("rpc-bench {}", syntax.name));
  app.get_formatter()->column_width(40);
  for (const Flag& flag : syntax.flags) declare(app, flag, line.flags);
  if (syntax.max_operands > 0) {
    app.add_option(syntax.operands, line.operands)
        ->required()
        ->type_name("")
        ->expected(syntax.min_operands, syntax.max_operands);
  }
  app.allow_extras();
  const std::vector<std::string> words = split_empty_values(syntax, arguments);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    throw HelpText(app.help());
  } catch (const CLI::ParseError& error) {
    throw BadUsage("{}; see rpc-bench {} --help", error.what(), syntax.name);
  }
  for (const std::string& word : app.remaining()) {
    if (word != "--") refuse_unknown(syntax, word);
  }
  return line;
}

}  // namespace rpc::bench
