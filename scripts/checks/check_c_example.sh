#!/usr/bin/env bash
# Builds the C example and runs it. On x86-64 it also builds it for Arm, and requires the same
# output under QEMU. That needs opweave[library], qemu-user and libc6-arm64-cross.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

example() {
  local folder=$1
  shift
  "$@" examples/c/digits.c -I "$folder" -L "$folder" -ldigits -lpthread \
    -Wl,-rpath,"$folder" -o "$folder/digits"
}

python -m opweave compile examples/digits --library --name digits -o "$build/host"
example "$build/host" cc -Wall -Wextra -Werror
"$build/host/digits" | tee "$build/expected"
OPWEAVE_THREADS=7 "$build/host/digits" | diff "$build/expected" -

if [ "$(uname -m)" = x86_64 ]; then
  python -m opweave compile examples/digits --library --name digits --target arm64 -o "$build/arm"
  example "$build/arm" python -m ziglang cc -target aarch64-linux-gnu
  OPWEAVE_THREADS=3 qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/arm/digits" |
    diff "$build/expected" -
  echo "The library for Arm gives the same results."
fi
