#!/usr/bin/env bash
# Installs a release build into the server that PG_CONFIG names, under DESTDIR if that is set.
# --build-only is for `make all`, which PGXN's client runs first.
source "$(dirname "$0")/common.sh"

set_up
build_extension "$PG_CONFIG" release
if [[ ${1:-} == --build-only ]]; then exit; fi

libraries=${DESTDIR:-}$(installed_path --pkglibdir)
shared=${DESTDIR:-}$(installed_path --sharedir)
wrapper=()
if [[ -z ${DESTDIR:-} ]]; then
    [[ -x $(installed_path --bindir)/postgres ]] || die "there is no server in $(installed_path --bindir) to install into"
    if ! [[ -w $libraries && -w $shared/extension ]]; then
        have sudo || die "cannot write to $libraries and $shared/extension: run this as their owner"
        say "using sudo to write to $libraries and $shared/extension"
        wrapper=(sudo)
    fi
fi
copy_extension "$(built_library release)" "$libraries" "$shared" "${wrapper[@]}"
say "installed into $libraries and $shared/extension"
