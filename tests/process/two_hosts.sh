#!/bin/bash
# Runs the cases that need two hosts, which are network namespaces, and credentials for them:
# two_hosts.sh TWO_HOSTS_TEST
set -euo pipefail
# shellcheck source=tests/support/shell.sh
source "$(dirname "$0")/../support/shell.sh"
# shellcheck source=tests/process/hosts.sh
source "$(dirname "$0")/hosts.sh"
enter_namespace "$@"
command -v openssl >/dev/null || skip "openssl is not installed"
program=$(realpath "$1")
add_two_hosts

# The namespace has a /run of its own, which goes with it.
mkdir /run/credentials
cd /run/credentials
umask 077

# make_certificate FILE NAME [OPTION...] writes FILE.pem and FILE.key.
make_certificate() {
  local log
  log=$(openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -days 1 -out "$1.pem" -keyout "$1.key" -subj "/CN=$2" "${@:3}" 2>&1) || fail "$log"
}

# issue FILE AUTHORITY ADDRESS
issue() {
  make_certificate "$1" "$1" -CA "$2.pem" -CAkey "$2.key" -addext "subjectAltName=IP:$3"
}

for age in old new; do
  openssl rand -hex 32 >"$age.psk"
  make_certificate "$age-ca" "$age-ca" -addext basicConstraints=critical,CA:TRUE
  issue "$age-near" "$age-ca" 10.9.0.1
  issue "$age-far" "$age-ca" 10.9.0.2
done
issue renewed-near old-ca 10.9.0.1
issue renewed-far old-ca 10.9.0.2

"$program"
