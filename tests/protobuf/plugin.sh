#!/usr/bin/env bash
# What the plugin accepts and refuses. usage: plugin.sh PROTOC PLUGIN
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
protoc=$1 plugin=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

run() { "$protoc" --plugin="$plugin" --librpc_out=. "$@" s.proto 2>&1; }
write_service() { printf 'syntax = "proto3";\nmessage N {}\nservice S {\n%b\n}\n' "$1" >s.proto; }

# refuses METHODS MESSAGE [PROTOC FLAGS]
refuses() {
  local output
  write_service "$1"
  output=$(run "${@:3}") && fail "this was accepted: $1"
  [[ $output == *"$2"* ]] || fail "for '$1', it said: $output"
}

# The hashes of these two names give the same id.
first='rpc M138(N) returns (N);' second='rpc M620(N) returns (N);'
refuses "$first $second" "S.M138 and S.M620 both have the id 39277"
refuses "// librpc:id=65280\n$first" "line 5: the id of S.M138 is '65280', but must be from 0 to 65279"
refuses "// librpc:id=ten\n$first" "is 'ten'"
refuses "// librpc:id=\n$first" "is ''"
refuses "// librpc:id=5\n// librpc:id=6\n$first" "is set more than once"
for misplaced in "$first // librpc:id=5\n$second" "// librpc:id=5\n\n$first" \
  "$first\n// librpc:id=5\n\n$second" "$first }\n// librpc:id=5\nservice T {"; do
  refuses "$misplaced" "must be directly above its method"
done
refuses "rpc delete(N) returns (N); rpc delete_(N) returns (N);" "needs the name delete_"
refuses "$first } message SRpc {" "needs the name SRpc"
refuses "$first" "takes no options" --librpc_opt=lite
"$protoc" --descriptor_set_out=bare.pb s.proto
refuses "$first" "--include_source_info" --descriptor_set_in=bare.pb

write_service "$first\n// librpc:id=5\n$second"
run
grep -q 'kM620{.id = 5,' s.rpc.h || fail "the comment did not set the id"
mv s.rpc.h clean.h
for comment in '// Newer.\n//  LibRPC: id = 5 ' '/* librpc:id=5 */' '/// librpc:id=5\r'; do
  write_service "$first\n$comment\n$second"
  run
  cmp s.rpc.h clean.h || fail "'$comment' gave other code"
done
write_service "$first\n// librpc:id=5\n$second"
sed -i -e '1s/^/\xef\xbb\xbf/' -e 's/$/\r/' s.proto
run
cmp s.rpc.h clean.h || fail "a file saved on Windows gave other code"
