# shellcheck shell=bash
# Sourced first by every script: moves to the project's root and loads the other helpers.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { echo "pg_weir: $*" >&2; }

die() {
    say "$@"
    exit 1
}

have() { command -v "$1" >/dev/null; }

is_root() { [[ $EUID -eq 0 ]]; }

as_root() {
    if is_root; then "$@"; else have sudo && sudo "$@"; fi
}

# What outlives a clone. Root's is not under its home, as the unprivileged server reads libraries there.
if is_root; then
    cache_root=${WEIR_CACHE:-/var/cache/pg_weir}
else
    cache_root=${WEIR_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pg_weir}
fi

source scripts/debian.sh
source scripts/setup.sh
source scripts/build.sh
source scripts/stage.sh
