#!/usr/bin/env bash
# Records a program that crashes far from its bug, and asks Hindcast why.
set -euo pipefail
build=${1:?usage: demo-time-travel.sh BUILD_FOLDER}

if [[ $(uname -m) != x86_64 ]]; then
    printf '\nRecording needs an x86-64 machine, so its demonstration is left out.\n'
    exit
fi
cc -g "$(cd "$(dirname "$0")" && pwd)/orders.c" -o "$build/orders"
cd "$build"
ulimit -c 0
printf '\nexamples/orders.c crashes.\n\n$ hindcast record -o orders.hct -- ./orders\n'
./hindcast record --force -o orders.hct -- ./orders || printf 'exit status %s\n' $?
printf '\n$ hindcast why orders.hct\n'
./hindcast why orders.hct
