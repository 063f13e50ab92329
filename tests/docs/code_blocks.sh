#!/usr/bin/env bash
# Every block of C++, C or protobuf in the manual must be a run of lines from a file that the
# build compiles, indentation aside. usage: code_blocks.sh LIST_OF_COMPILED_SOURCES
set -euo pipefail
export LC_ALL=C
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
cd "$(dirname "$0")/../.."

files=()
while read -r file; do
  if [[ -f $file ]]; then files+=("$file"); fi
done < "$1"
# A header counts if one of those includes it.
included=$(sed -n 's|^#include [<"]\(.*/\)\?\(.*\)[>"].*|\2|p' "${files[@]}" | sort -u)
while read -r file; do
  if [[ $'\n'$included$'\n' == *$'\n'${file##*/}$'\n'* ]]; then files+=("$file"); fi
done < <(find apps benchmarks docs include tests -name '*.h')
files+=(docs/examples/*/*.proto)

# Prints where each block begins that is not in the code, and then how many blocks there are.
check() {
  awk '
    { sub(/^[ \t]+/, "") }
    FILENAME !~ /\.md$/ { code[FILENAME] = code[FILENAME] $0 "\n"; next }
    !start && /^```(cpp|c\+\+|cc|cxx|c|proto)[ \t\r]*$/ { start = FNR; block = "\n"; next }
    start && /^```/ {
      found = 0
      for (file in code) if (index("\n" code[file], block)) found = 1
      if (!found) print FILENAME ":" start
      start = 0
      ++blocks
    }
    start { block = block $0 "\n" }
    END { print blocks + 0 }' "${files[@]}" "$@"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Both lines are in the code, but not in this order.
printf '%s\n' '```cpp' '  server->wait();' '#include <iostream>' '```' > "$scratch/wrong.md"
[[ $(check "$scratch/wrong.md") == "$scratch/wrong.md:1"$'\n'1 ]] || fail "a wrong block passed"

mapfile -t pages < <(find ./*.md docs -name '*.md' 2> /dev/null)
result=$(check "${pages[@]}")
[[ $result =~ ^[1-9][0-9]*$ ]] ||
  fail "these blocks are in no compiled file (put their code in docs/examples): ${result%$'\n'*}"
echo "$result blocks are compiled"
