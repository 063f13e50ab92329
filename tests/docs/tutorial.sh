#!/usr/bin/env bash
# The tutorial's programs print what it says. usage: tutorial.sh DIRECTORY_OF_PROGRAMS
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
page=$(dirname "$0")/../../docs/tutorial.md

exec {server_output}< <(LIBRPC_ADDRESS=127.0.0.1:0 exec "$1/primes-server")
server=$!
trap 'kill "$server"' EXIT
read -r -t 60 -u "$server_output" line || fail "the server did not start"
for program in client parallel; do
  output=$("$1/primes-$program" "${line##* }")
  [[ $(< "$page") == *$'```text\n'"$output"$'\n```'* ]] || fail "the tutorial does not show: $output"
done
