#include "benchmarks/rpc-bench/tools/output.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "benchmarks/rpc-bench/errors.h"

namespace rpc::bench {

void check_outputs(const Output& first, const Output& second) {
  namespace fs = std::filesystem;
  if (is_same_file(first.path, second.path)) {
    throw BadUsage("--{} and --{} both write to {}", first.flag, second.flag, first.path);
  }
  for (const auto& [flag, path] : {first, second}) {
    if (path.empty() || path == "-") continue;
    std::error_code unknown;
    if (fs::is_directory(path, unknown)) throw BadUsage("--{}: {} is a folder", flag, path);
    const auto target =
        fs::exists(path, unknown) ? fs::path(path) : fs::absolute(path).parent_path();
    if (access(target.c_str(), W_OK) == 0) continue;
    throw BadUsage("--{}: cannot write {}: {}", flag, path, std::generic_category().message(errno));
  }
}

bool is_same_file(const std::string& first, const std::string& second) {
  if (first.empty() || second.empty()) return false;
  if (first == "-" || second == "-") return first == second;
  std::error_code unknown;
  if (std::filesystem::equivalent(first, second, unknown)) return true;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), unknown);
  };
  return resolved(first) == resolved(second) && !unknown;
}

void write_output(const std::string& path, std::string_view text) {
  const bool is_stdout = path == "-";
  std::FILE* file = is_stdout ? stdout : std::fopen(path.c_str(), "we");
  bool is_written =
      file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr) is_written &= (is_stdout ? std::fflush(file) : std::fclose(file)) == 0;
  if (!is_written) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

}  // namespace rpc::bench
