# shellcheck shell=bash
# Stages a private copy of a server with the extension added. PostgreSQL finds its libraries and scripts
# relative to its own binary, so the copy never reads or writes the installation that it came from.

server_programs=(
    postgres initdb pg_ctl pg_controldata pg_resetwal pg_upgrade pg_basebackup pg_waldump pg_isready pg_config
    psql pg_dump pg_dumpall pg_restore pg_recvlogical pg_amcheck pgbench createdb dropdb vacuumdb
)

# Makes $run_dir, which lasts as long as this script. It is outside the checkout because the server may run as
# a user who can't read that.
make_run_dir() {
    run_dir=$(mktemp -d "${TMPDIR:-/tmp}/pg_weir-run.XXXXXX")
    trap remove_run_dir EXIT
    chmod 755 "$run_dir"
    # SIGKILL skips the trap and a second signal cuts it short, so a process of another group stands by.
    (
        set -m
        { tail --pid $$ --sleep-interval 0.2 --follow /dev/null && remove_run_dir; } &
    ) </dev/null &>/dev/null
}

# Also stops the server in $run_dir/cluster, if there is one.
remove_run_dir() {
    local pid_file=$run_dir/cluster/data/postmaster.pid
    if [[ -f $pid_file ]] && kill -QUIT "$(head -n 1 "$pid_file")"; then
        for _ in {1..500}; do
            [[ -f $pid_file ]] || break
            sleep 0.02
        done
    fi
    rm -rf "$run_dir"
}

# repoint_conda_programs ROOT FOLDER PROGRAM...
# Conda rewrites the paths compiled into a program, after which PostgreSQL no longer finds them relative to its
# binary. The padding that conda leaves has room to put ROOT before FOLDER in our copy.
repoint_conda_programs() {
    ROOT=$1 FOLDER=$2 perl -0777 -pi -e '
        my $room = length $ENV{ROOT};
        s/\Q$ENV{FOLDER}\E\0{$room}(?=\0)/$ENV{ROOT}$ENV{FOLDER}/g' "${@:3}"
    grep -qF "$1$2" "$3" || die "cannot relocate $3: try a shorter TMPDIR"
}

# copy_server PG_CONFIG VARIABLE
# Copies the server into a root folder named VARIABLE, and exports the copy's bin folder under that name.
copy_server() {
    local root=$run_dir/$2 bindir program folder
    bindir=$("$1" --bindir)
    mkdir -p "$root$bindir"
    for program in "${server_programs[@]}"; do
        if [[ -x $bindir/$program ]]; then cp "$bindir/$program" "$root$bindir/"; fi
    done
    for folder in "$("$1" --pkglibdir)" "$("$1" --sharedir)"; do
        mkdir -p "$root$folder"
        cp -RP "$folder/." "$root$folder/"
        if [[ -d $bindir/../conda-meta ]]; then
            repoint_conda_programs "$root" "$folder" "$root$bindir"/{postgres,initdb,pg_config}
        fi
    done
    folder=$("$1" --sharedir)/extension
    if [[ -L $root$folder ]]; then
        # Writing through the link would change the real installation.
        rm "$root$folder"
        cp -RH "$folder" "$root$folder"
    fi
    chmod -R u+w,a+rX "$root"
    export "$2=$root$bindir"
}

# stage_library PG_CONFIG LIBRARY VARIABLE
stage_library() {
    copy_server "$1" "$3"
    copy_extension "$2" "$run_dir/$3$("$1" --pkglibdir)" "$run_dir/$3$("$1" --sharedir)"
}

# stage_server PG_CONFIG dev|release VARIABLE
# Builds the extension, and stages a server that has it.
stage_server() {
    build_extension "$1" "$2"
    stage_library "$1" "$(built_library "$2")" "$3"
}

# stage_release COMMIT VARIABLE
# Stages PG_CONFIG's server with the extension as it was at a commit, which is built only once.
stage_release() {
    local tree=${target_root:?}/releases/$1 library
    library=$tree/pg_weir-$(major_of "$PG_CONFIG").so
    if [[ ! -f $library ]]; then
        say "building the released version, to test the update from it"
        mkdir -p "$tree"
        git archive "$1" | tar --extract --directory "$tree"
        (cd "$tree" && CARGO_TARGET_DIR=$target_root build_extension "$PG_CONFIG" dev)
        # Every version's library has this name, and cargo must not take that one for ours.
        rm "$target_root/debug/deps/libpg_weir.so"
        mv "$(built_library dev)" "$library"
    fi
    pushd "$tree" >/dev/null || exit
    stage_library "$PG_CONFIG" "$library" "$2"
    popd >/dev/null || exit
}

is_staged() { [[ -f $run_dir/WEIR_BINDIR$("$PG_CONFIG" --sharedir)/extension/$1.control ]]; }

# Only Debian's servers have a package of it. Elsewhere, the test that needs it shows as ignored.
stage_pg_cron() {
    if is_staged pg_cron || ! is_debians_server; then return; fi
    local package folder option
    package=postgresql-$(major_of "$PG_CONFIG")-cron
    if ! folder=$(unpack "$package"); then say "going on without $package" && return; fi
    for option in --pkglibdir --sharedir; do
        cp -R --preserve=mode "$folder$(installed_path $option)/." "$run_dir/WEIR_BINDIR$("$PG_CONFIG" $option)/"
    done
}

has_icu() { grep -q '^#define USE_ICU' "$("$PG_CONFIG" --includedir-server)/pg_config.h"; }

# cargo test, with the features that say what the staged servers can do. Tests that need more show as ignored.
cargo_test() {
    local features=() cores major
    for major in 17 18; do
        if (($(major_of "$PG_CONFIG") >= major)); then features+=(--features "weir-tests/postgres-$major"); fi
    done
    if has_icu; then features+=(--features weir-tests/icu); fi
    if is_staged pg_cron; then features+=(--features weir-tests/pg-cron); fi
    if is_staged citus; then features+=(--features weir-tests/citus); fi
    if [[ -n ${WEIR_RELEASED_BINDIR:-} ]]; then features+=(--features weir-tests/released); fi
    if [[ -n ${WEIR_OLD_BINDIR:-} ]]; then features+=(--features weir-tests/old-server); fi
    # More tests at once would use up the shared cluster's connections.
    cores=$(nproc)
    RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((cores < 8 ? cores : 8))} \
        cargo test --workspace --exclude pg_weir "${features[@]}" "$@"
}
