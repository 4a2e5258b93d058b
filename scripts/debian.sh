# shellcheck shell=bash
# Gets what is missing on Debian and Ubuntu. Nearly all of it is unpacked into a private folder, which takes no
# privilege and can't upgrade or restart a server.

is_debian() { [[ -f /etc/debian_version ]] && have apt-get; }

debian_pg_config() { echo "/usr/lib/postgresql/$1/bin/pg_config"; }

# What was unpacked for one release of the system may not run on the next.
unpacked_root() {
    # shellcheck disable=SC1091
    echo "${cache_root:?}/$(source /etc/os-release && echo "$ID-${VERSION_CODENAME:-testing}")"
}

# private_apt apt-get|apt-cache ARGUMENT...
# Runs with package lists of our own, so the system's needn't be fresh or ours to write.
private_apt() { "$1" --config-file "$(unpacked_root)/apt/config" "${@:2}"; }

update_private_lists() {
    local apt
    apt=$(unpacked_root)/apt
    if [[ -n $(find "$apt/updated" -mmin -10 2>/dev/null) ]]; then return; fi
    say "reading apt's package lists into $apt"
    (umask 022 && mkdir -p "$apt"/{lists,cache/archives}/partial)
    cat >"$apt/config" <<CONFIG
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt/cache";
Debug::NoLocking "true";
Acquire::Languages "none";
#clear APT::Update;
CONFIG
    # One broken source must not stop us. If it had our packages, their download says so.
    if private_apt apt-get update -qq >&2; then touch "$apt/updated"; fi
}

apt_offers() {
    update_private_lists
    private_apt apt-cache show "$1" 2>/dev/null | grep '^Package:' >/dev/null
}

# The libraries that these packages need and the system lacks. The C library must stay that of the system's loader.
missing_libraries() {
    private_apt apt-get install --simulate --no-install-recommends "$@" |
        awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libc(6|-)/ { print $2 }'
}

# unpack PACKAGE [COMPANION...]
# Unpacks the packages, with the first one's missing libraries, unless that was done before. Prints their folder.
unpack() (
    set -e
    local folder work packages archive
    folder=$(unpacked_root)/$1
    if [[ ! -d $folder ]]; then
        update_private_lists
        say "unpacking $* into $folder"
        work=$(mktemp -d "$folder.XXXXXX")
        trap 'rm -rf "$work"' EXIT
        # Root's apt downloads as this user.
        if is_root && id _apt &>/dev/null; then chown _apt "$work"; fi
        mapfile -t packages < <({ printf '%s\n' "$@" && missing_libraries "$1"; } | sort -u)
        (cd "$work" && private_apt apt-get download -qq "${packages[@]}" >&2) || die "cannot download $*"
        for archive in "$work"/*.deb; do dpkg-deb --extract "$archive" "$work/root" || exit; done
        chmod -R a+rX "$work/root"
        # The rename makes it whole or absent. Another run may have been first.
        mv --no-target-directory "$work/root" "$folder" 2>/dev/null || [[ -d $folder ]] || die "cannot make $folder"
    fi
    echo "$folder"
)

# Lets programs find the libraries that were unpacked into a folder.
use_libraries_in() {
    local folder
    for folder in "$1"/{usr/,}lib/*-linux-gnu*; do
        if [[ -d $folder ]]; then export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; fi
    done
}

# For the few packages that only work at their own paths.
install_packages() {
    local options=(--yes --no-install-recommends --no-upgrade --no-remove) plan
    say "installing with apt-get: $*"
    as_root apt-get update -qq >&2 || die "as root, run: apt-get update && apt-get install $*"
    plan=$(apt-get install --simulate "${options[@]}" "$@")
    if grep -q '^Inst postgresql' <<<"$plan"; then
        die "installing $* would upgrade PostgreSQL and restart its clusters." \
            "When that suits you, run: apt-get install $*"
    fi
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -qq "${options[@]}" "$@" </dev/null >&2
}
