#!/usr/bin/env bash
# Runs the benchmarks against a release build. Arguments go to weir-bench.
source "$(dirname "$0")/common.sh"

set_up
make_run_dir
stage_server "$PG_CONFIG" release WEIR_BINDIR
stage_pg_cron
# The driver only waits for the server, so it needs no optimised build.
cargo build --workspace --exclude pg_weir
"$target_root/debug/weir-bench" "$@"
