#!/usr/bin/env bash
# An example's programs print what its page of the manual says.
# usage: example.sh PAGE SERVER CLIENT...
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
page=$(dirname "$0")/../../docs/$1

exec {server_output}< <(LIBRPC_ADDRESS=127.0.0.1:0 exec "$2")
server=$!
trap 'kill "$server"' EXIT
read -r -t 60 -u "$server_output" line || fail "the server did not start"
for client in "${@:3}"; do
  output=$("$client" "${line##* }")
  [[ $(< "$page") == *$'```text\n'"$output"$'\n```'* ]] || fail "$1 does not show: $output"
done
