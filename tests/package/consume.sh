#!/bin/bash
# Usage: consume.sh find_package|pkg-config BUILD_DIRECTORY [EXAMPLE...]
#        consume.sh system
#        consume.sh fetchcontent
#
# Builds apps/hello and the manual's examples outside the checkout, as a user of the library would,
# and runs them. The first form installs from a finished build, the second uses what is installed,
# and the third clones the checkout's last commit.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/shell.sh
. "$root/tests/support/shell.sh"
method=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$root"/tests/package/consumer/CMakeLists.txt "$root"/apps/hello/*.cc "$work"
cp -r "$root/docs/examples" "$work"
prefix=$work/prefix
built=$work/build

install_library() {
  local component
  for component in runtime development protobuf dpdk verbs; do
    cmake --install "$1" --component $component --prefix "$work/elsewhere" >/dev/null
  done
  mv "$work/elsewhere" "$prefix"
}

require_plain_flags() {
  if grep -E -e ' -(W|m|include|f|D)|dpdk' <<<" $1"; then fail "librpc's flags reached its user"; fi
}

build_with_cmake() {
  env -u CXXFLAGS cmake -S "$work" -B "$built" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  cmake --build "$built" --parallel "$(nproc)"
  local command
  command=$(jq -er '.[] | select(.file | endswith("/client.cc")).command' \
    "$built/compile_commands.json")
  require_plain_flags "${command//$work/}"
}

# Each header must stand alone, and be quiet for a user who is stricter than the library.
check_headers() {
  local header
  for header in "$prefix"/include/librpc/*.h; do
    # The protobuf codec is for programs that have protobuf already.
    if [[ $header == */protobuf* ]] && ! pkg-config --exists protobuf; then continue; fi
    "${CXX:-c++}" -std=c++20 -fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Wconversion \
      -Wold-style-cast -Werror "$@" -x c++ - <<<"#include <librpc/${header##*/}>"
  done
}

# run_example NAME [CMAKE FLAGS] builds it as a project of its own, unless it has been built.
run_example() {
  local -A pages=([blocks]=c.md [parcels]=protobuf.md)
  local folder=$built/examples/$1
  if [ ! -d "$folder" ]; then
    cmake -S "$work/examples/$1" -B "$folder" -G Ninja "${@:2}"
    cmake --build "$folder" --parallel "$(nproc)"
  fi
  "$root/tests/docs/example.sh" "${pages[$1]}" "$folder/$1-server" "$folder/$1-client"
}

case $method in
find_package)
  install_library "$2"
  build_with_cmake -DCMAKE_PREFIX_PATH="$prefix"
  for example in "${@:3}"; do run_example "$example" -DCMAKE_PREFIX_PATH="$prefix"; done
  ;;
system)
  build_with_cmake
  run_example blocks
  run_example parcels
  ;;
pkg-config)
  install_library "$2"
  PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name librpc.pc)")
  export PKG_CONFIG_PATH
  read -ra cflags < <(pkg-config --cflags librpc)
  read -ra libs < <(pkg-config --libs librpc)
  require_plain_flags "${cflags[*]//$work/}"
  check_headers "${cflags[@]}"
  mkdir -p "$built/examples/blocks"
  libs+=("-Wl,-rpath,$(pkg-config --variable=libdir librpc)")
  for side in server client; do
    "${CXX:-c++}" -std=c++20 "${cflags[@]}" "$work/$side.cc" "${libs[@]}" -o "$built/rpc-hello-$side"
    "${CC:-cc}" -std=c11 "${cflags[@]}" "$work/examples/blocks/$side.c" "${libs[@]}" \
      -o "$built/examples/blocks/blocks-$side"
  done
  run_example blocks
  ;;
fetchcontent)
  build_with_cmake -DLIBRPC_URL="file://$root" -DLIBRPC_COMMIT="$(git -C "$root" rev-parse HEAD)"
  if grep -E '"file": .*librpc-src/(tests|apps|benchmarks)/' "$built/compile_commands.json"; then
    fail "the consumer builds more of librpc than the library"
  fi
  run_example blocks
  run_example parcels
  ;;
*) fail "unknown method '$method'" ;;
esac

"$root/tests/package/light_link.sh" "$built"
# The module is found, so what is refused is the device.
if [ -n "$(find "$work" -name 'librpc-verbs.so*')" ]; then
  refusal=$(LIBRPC_DEVICE=missing "$built/rpc-hello-server" roce://127.0.0.1:0 2>&1) && fail "it ran"
  [[ $refusal == *device* && $refusal != *"cannot be loaded"* ]] || fail "$refusal"
fi
echo "hello works through $method"
