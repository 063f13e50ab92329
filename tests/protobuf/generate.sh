#!/usr/bin/env bash
# The options and errors of librpc_generate. usage: generate.sh MODULE SERVICES_ONLY_OUTPUT
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
module=$1 output=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

[[ $(ls "$output") == greeting.rpc.h ]] || fail "SERVICES_ONLY wrote: $(ls "$output")"

mkdir "$work/inner"
echo 'add_custom_target(inner)' >"$work/inner/CMakeLists.txt"
cat >"$work/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.22)
project(outer NONE)
include("$module")
add_subdirectory(inner)
librpc_generate(TARGET inner PROTOS s.proto)
END
said=$(cmake -S "$work" -B "$work/build" -G Ninja 2>&1) && fail "another directory's target was accepted"
[[ $said == *"in the directory that makes inner"* ]] || fail "it said: $said"
