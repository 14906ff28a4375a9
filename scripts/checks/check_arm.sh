#!/usr/bin/env bash
# Runs the zoo on emulated 64-bit Arm: all of it on a Neoverse N1, which has dot products, and the
# integer models again on a Cortex-A72, which has none. It says nothing of speed or memory ordering.
#
#     scripts/checks/check_arm.sh ZOO [FOLDER]
#
# Needs uv, micromamba, and Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross.
# An Arm Python is installed in FOLDER, by default a temporary one, unless it is there already.
set -euo pipefail
zoo=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$(realpath -m "${2:-$scratch/python}")

if [ ! -e "$prefix/bin/python" ]; then
  micromamba create --yes --quiet --prefix "$prefix" --platform linux-aarch64 \
    --channel conda-forge python=3.12
fi
uv pip install --quiet --target "$prefix/lib/python3.12/site-packages" --only-binary :all: \
  --python-version 3.12 --python-platform aarch64-manylinux_2_34 \
  --requirements "$root/pyproject.toml" --extra image
export PYTHONPATH="$root/src" OPWEAVE_CACHE_DIR="$scratch/cache" OPWEAVE_THREADS=2

# Usage: check PROCESSOR DOT_PRODUCT_INTRINSIC [MODEL...]
check() {
  local python=(qemu-aarch64 -cpu "$1" -L /usr/aarch64-linux-gnu "$prefix/bin/python")
  echo "On $1:"
  "${python[@]}" -c "
from opweave.backends.cpu.target import host_target
assert str(host_target().byte_dot) == '$2', host_target()" || return
  "${python[@]}" "$zoo/check.py" "${@:3}"
}

status=0
check neoverse-n1 aarch64.neon.sdot.v4i32.v16i8 || status=1
check cortex-a72 None resnet8_int8 ssd_uint8 dtln_dynq || status=1
exit "$status"
