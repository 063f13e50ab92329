// RAII wrappers for SQLite's handles. Every failure throws `std::runtime_error`, which names the
// file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace apps::smr::sqlite {

class Connection {
 public:
  /// Creates the file if it is missing.
  explicit Connection(std::filesystem::path file);

  /// Runs statements that have no parameters.
  void execute(const std::string& sql);

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  friend class Statement;

  void check(int result) const;

  std::filesystem::path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(Connection& connection, const char* sql);

  /// Runs a statement that yields no rows. Text is bound as a blob.
  template <typename... Values>
  void run(const Values&... values) {
    int position = 0;
    (bind(++position, values), ...);
    next_row();
  }

  /// Returns false at the end, after which the statement may run again.
  bool next_row();

  std::uint64_t number(int column) const;
  /// The result is valid until the next row is read.
  std::string_view bytes(int column) const;

 private:
  void bind(int position, std::uint64_t number);
  void bind(int position, std::string_view bytes);

  Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

}  // namespace apps::smr::sqlite
