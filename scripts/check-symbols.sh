#!/usr/bin/env bash
# check-symbols.sh POSTGRES
# Fails if the library for PG_CONFIG's server names a function that this program, an early minor release of the same
# server, lacks. The library would not load there.
source "$(dirname "$0")/common.sh"

set_up
build_extension "$PG_CONFIG" dev
# The system's libraries have versions on their symbols, and the server has none.
missing=$(comm -23 <(nm --dynamic --undefined-only "$(built_library dev)" | awk '$1 == "U" && $2 !~ /@/ { print $2 }' | sort) \
    <(nm --dynamic --defined-only --just-symbols "$1" | sort))
[[ -z $missing ]] || die "$1 lacks: $missing"
say "the library names nothing that $1 lacks"
