# shellcheck shell=bash
# Finds a server and the build tools. What is missing is fetched on Debian and Ubuntu, and named elsewhere.

supported_majors=(18 17 16 15)
oldest_rust=1.95

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

is_supported() { [[ " ${supported_majors[*]} " == *" $1 "* ]]; }

has_server() { have "$1" && [[ -x $("$1" --bindir)/postgres ]]; }

has_headers() { have "$1" && [[ -f $("$1" --includedir-server)/postgres.h ]]; }

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

explain_requirements() {
    die "missing: $*
pg_weir needs a C compiler, libclang, and PostgreSQL 15 to 18 with its server headers:
  Debian, Ubuntu  apt-get install build-essential libclang-dev postgresql-N postgresql-server-dev-N
                  (PostgreSQL's own apt repository has every N for every release)
  Fedora, RHEL    dnf install gcc clang-devel postgresql-server postgresql-contrib postgresql-server-devel
  Arch            pacman -S base-devel clang postgresql
Set PG_CONFIG to the server's pg_config, and LIBCLANG_PATH to libclang's folder, if they are not found."
}

# Prints the pg_config of an installed server if there is one, or else of the newest that apt offers.
choose_server() {
    local candidates=(pg_config) candidate major
    for major in "${supported_majors[@]}"; do
        candidates+=("$(debian_pg_config "$major")")
    done
    for candidate in "${candidates[@]}"; do
        if has_server "$candidate" 2>/dev/null && is_supported "$(major_of "$candidate")"; then
            echo "$candidate"
            return
        fi
    done
    is_debian || explain_requirements "a PostgreSQL server"
    for major in "${supported_majors[@]}"; do
        if [[ -d $(unpacked_root)/postgresql-$major ]]; then debian_pg_config "$major" && return; fi
    done
    for major in "${supported_majors[@]}"; do
        if apt_offers "postgresql-server-dev-$major"; then debian_pg_config "$major" && return; fi
    done
    explain_requirements "a PostgreSQL server"
}

check_rust() {
    if ! have cargo; then
        [[ -z ${SUDO_USER:-} ]] || die "cargo is not on sudo's PATH: run make without sudo, which it calls where it must"
        die "cargo is not on PATH: install Rust with rustup"
    fi
    local version
    version=$(cargo --version | cut -d ' ' -f 2)
    printf '%s\n' "$oldest_rust" "$version" | sort --version-sort --check=quiet ||
        die "Rust $version is too old: install $oldest_rust or later with rustup"
}

provide_compilers() {
    if ! have cc; then
        is_debian || explain_requirements "a C compiler"
        install_packages build-essential
    fi
    if has_libclang; then return; fi
    is_debian || explain_requirements libclang
    local folder headers
    folder=$(unpack libclang-dev)
    use_libraries_in "$folder"
    LIBCLANG_PATH=$(echo "$folder"/usr/lib/llvm-*/lib)
    headers=("$LIBCLANG_PATH"/clang/*/include)
    export LIBCLANG_PATH BINDGEN_EXTRA_CLANG_ARGS="-isystem '${headers[0]}'"
}

# provide_server VARIABLE
# Makes the pg_config in VARIABLE that of a server with headers. Where one of Debian's servers lacks them, or isn't
# installed, that is a private copy of the same major version.
provide_server() {
    local -n pg_config=$1
    local major folder
    if have "$pg_config"; then
        is_supported "$(major_of "$pg_config")" || die "$("$pg_config" --version) is not supported: use 15 to 18"
        # One spelling for each server, since a change of it rebuilds pgrx.
        folder=$("$pg_config" --bindir)
        if [[ -x $folder/pg_config ]]; then pg_config=$folder/pg_config; fi
    fi
    if has_server "$pg_config" && has_headers "$pg_config"; then return; fi

    if ! [[ $pg_config =~ ^/usr/lib/postgresql/([0-9]+)/bin/pg_config$ ]] || ! is_debian; then
        have "$pg_config" || die "$1 names $pg_config, which is not a program"
        explain_requirements "the server's programs or headers, for $pg_config"
    fi
    major=${BASH_REMATCH[1]}
    is_supported "$major" || die "PostgreSQL $major is not supported: use 15 to 18"
    # Debian's servers read the system's time zones.
    [[ -f /usr/share/zoneinfo/UTC ]] || install_packages tzdata
    folder=$(unpack "postgresql-$major" "postgresql-client-$major" "postgresql-server-dev-$major" libpq5 libpq-dev)
    use_libraries_in "$folder"
    pg_config=$folder$pg_config
}

# installed_path --bindir|--pkglibdir|--sharedir
# Where PG_CONFIG's server has this folder when it is installed, even if ours is a private copy.
installed_path() {
    local path
    path=$("$PG_CONFIG" "$1")
    if is_debian; then path=${path#"$(unpacked_root)/postgresql-$(major_of "$PG_CONFIG")"}; fi
    echo "$path"
}

is_debians_server() { is_debian && [[ $(installed_path --bindir) == /usr/lib/postgresql/*/bin ]]; }

# Sets PG_CONFIG to a server that the extension can be built for and run on.
set_up() {
    check_rust
    provide_compilers
    PG_CONFIG=${PG_CONFIG:-$(choose_server)}
    provide_server PG_CONFIG
}
