#!/usr/bin/env bash
# Checks the formatting and lints of all Rust and shell code.
source "$(dirname "$0")/common.sh"

set_up
if ! have shellcheck; then
    is_debian || die "missing: shellcheck"
    folder=$(unpack shellcheck)
    use_libraries_in "$folder"
    PATH=$folder/usr/bin:$PATH
fi

shellcheck --external-sources --source-path=SCRIPTDIR --source-path=. scripts/*.sh .ci/run
cargo fmt --all --check

clients=(--workspace --exclude pg_weir --all-targets --locked)
extension_cargo "$PG_CONFIG" check --locked
cargo check "${clients[@]}"
extension_cargo "$PG_CONFIG" clippy --lib -- -D warnings
cargo clippy "${clients[@]}" -- -D warnings
