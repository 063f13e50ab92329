#include "apps/smr/sqlite.h"

#include <sqlite3.h>

#include <stdexcept>
#include <utility>

namespace apps::smr::sqlite {

Connection::Connection(std::filesystem::path file)
    : file_(std::move(file)), handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  const int result = sqlite3_open(file_.c_str(), &handle);
  handle_.reset(handle);
  check(result);
}

void Connection::execute(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Connection::fail(std::string_view problem) const {
  throw std::runtime_error(file_.string() + ": " + std::string(problem));
}

void Connection::check(int result) const {
  if (result == SQLITE_BUSY) fail("another process is using it");
  if (result != SQLITE_OK) fail(sqlite3_errmsg(handle_.get()));
}

Statement::Statement(Connection& connection, const char* sql)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection_.check(sqlite3_prepare_v2(connection_.handle_.get(), sql, -1, &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::next_row() {
  if (sqlite3_step(handle_.get()) == SQLITE_ROW) return true;
  // Resetting returns the error of the last step again, if there was one.
  connection_.check(sqlite3_reset(handle_.get()));
  return false;
}

std::uint64_t Statement::number(int column) const {
  return static_cast<std::uint64_t>(sqlite3_column_int64(handle_.get(), column));
}

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

void Statement::bind(int position, std::uint64_t number) {
  connection_.check(sqlite3_bind_int64(handle_.get(), position, static_cast<std::int64_t>(number)));
}

void Statement::bind(int position, std::string_view bytes) {
  connection_.check(
      sqlite3_bind_blob64(handle_.get(), position, bytes.data(), bytes.size(), SQLITE_STATIC));
}

}  // namespace apps::smr::sqlite
