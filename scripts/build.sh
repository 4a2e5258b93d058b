# shellcheck shell=bash
# Builds the extension and lays out its files.

target_root=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")

control_value() { sed -n "s/^$1 = '\(.*\)'/\1/p" pg_weir.control; }

extension_version() { control_value default_version; }

# extension_cargo PG_CONFIG COMMAND [ARGUMENT...]
extension_cargo() {
    local feature
    feature=pg$(major_of "$1")
    PGRX_PG_CONFIG_PATH=$1 cargo "$2" --package pg_weir --features "$feature" "${@:3}"
}

# build_extension PG_CONFIG dev|release
build_extension() {
    say "building for $("$1" --version)"
    extension_cargo "$1" build --profile "$2"
}

built_library() { echo "$target_root/${1/dev/debug}/libpg_weir.so"; }

# copy_extension LIBRARY PKGLIBDIR SHAREDIR [WRAPPER...]
# Puts the library, and the scripts of the source tree that is the working folder, where a server looks for them.
copy_extension() {
    local library=$1 libraries=$2 extensions=$3/extension
    shift 3

    "$@" mkdir -p "$libraries" "$extensions"
    "$@" install -m 755 "$library" "$libraries/pg_weir.so"
    "$@" install -m 644 pg_weir.control "$extensions/"
    # Those that update released versions.
    find sql -name 'pg_weir--*.sql' -exec "$@" install -m 644 {} "$extensions/" \;

    local script
    script=$(mktemp)
    # Unlike cat, awk ends a file's last line, which may be a comment.
    (LC_ALL=C && awk 1 sql/[0-9]*.sql >"$script")
    "$@" install -m 644 "$script" "$extensions/pg_weir--$(extension_version).sql"
    rm "$script"
}
