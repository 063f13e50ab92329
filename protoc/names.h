// The C++ names of what a .proto file declares.
#pragma once

#include <string>

namespace rpc::protoc {

/// "a::b" for the package "a.b", with a "_" after a part that is a keyword.
std::string namespace_name(const std::string& package);

/// The member function for a method. A name that C++ or the generated classes use gets a "_".
std::string function_name(const std::string& method);

}  // namespace rpc::protoc
