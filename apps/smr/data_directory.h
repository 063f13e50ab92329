// The directory that holds one replica's database.
#pragma once

#include <filesystem>
#include <string>

namespace apps::smr {

/// `rpc-smr/ADDRESS` in the user's state directory. Throws if the environment names none.
std::filesystem::path default_data_directory(std::string address);

/// Creates it and its missing parents, for this user alone and so that they survive a power cut.
void create_data_directory(const std::filesystem::path& directory);

}  // namespace apps::smr
