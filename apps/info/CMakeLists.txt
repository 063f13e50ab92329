add_executable(rpc-info json_report.cc main.cc text_report.cc)
target_link_libraries(rpc-info PRIVATE librpc::rpc CLI11::CLI11 nlohmann_json::nlohmann_json)
# It runs for milliseconds, and its libraries are slow to optimize.
target_compile_options(rpc-info PRIVATE -O0)
install(TARGETS rpc-info)
