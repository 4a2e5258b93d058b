#!/usr/bin/env bash
# Runs the tests on throwaway servers. Arguments go to the test harness.
source "$(dirname "$0")/common.sh"

# Release 0.1.0, whose databases the tests update.
released_commit=a8f7ee5a7fc62df2ce7145a7c84b5585925f204a

set_up
make_run_dir
if git cat-file -e "$released_commit" 2>/dev/null; then
    stage_release "$released_commit" WEIR_RELEASED_BINDIR
    stage_release "$released_commit" WEIR_REPLACED_BINDIR
else
    say "this is no full clone, so the tests of updating from the released version show as ignored"
fi
stage_server "$PG_CONFIG" dev WEIR_BINDIR
stage_pg_cron
if [[ -n ${OLD_PG_CONFIG:-} ]]; then
    provide_server OLD_PG_CONFIG
    stage_server "$OLD_PG_CONFIG" dev WEIR_OLD_BINDIR
fi
cargo_test --no-fail-fast -- "$@"
