#!/bin/sh
# Makes the passwords and tokens that compose.yaml needs, beside it. It keeps any that exist.
set -eu
cd "$(dirname "$0")"
umask 077

# It starts with a letter, or the broker would read it as a number.
secret() {
  printf 's%s\n' "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
}

setting() {
  grep -q "^$1=" .env || printf '%s=%s\n' "$1" "$2" >>.env
}

mkdir -p secrets files
# The folder keeps other users out. The containers' user must be able to read the files.
chmod 700 secrets
for name in agent submitter dashboard; do
  [ -s "secrets/$name-token" ] || secret >"secrets/$name-token"
  chmod 644 "secrets/$name-token"
done
chmod a+r broker.conf sidecar.toml

touch .env
chmod 600 .env
[ -z "$(tail -c 1 .env)" ] || echo >>.env
setting BROKER_PASSWORD "$(secret)"
setting BROKER_SYSTEM_PASSWORD "$(secret)"
setting BROKER_ROUTE_PASSWORD "$(secret)"
setting AGENT_TOKEN "$(cat secrets/agent-token)"
setting CLI_USER "$(id -u):$(id -g)"
echo "The passwords are in $PWD/.env, and the tokens in $PWD/secrets."
