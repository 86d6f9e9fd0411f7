#!/usr/bin/env bash
# Starts a program that deadlocks among 200 other threads, and asks Hindcast why it hangs.
set -euo pipefail
build=${1:?usage: demo-hang.sh BUILD_FOLDER}

cc -g -pthread -D_GNU_SOURCE "$(dirname "$0")/bank.c" -o "$build/bank"
exec 3< <(cd "$build" && exec ./bank)
pid=$!
trap 'kill "$pid"' EXIT
read -r _ <&3
while grep -qs '^State:.R' /proc/"$pid"/task/*/status; do sleep 0.05; done

printf 'examples/bank.c has hung.\n\n$ hindcast why %s\n' "$pid"
"$build/hindcast" why "$pid"
