#!/usr/bin/env bash
# Builds a tarball and a .deb of a release build, for the server that PG_CONFIG names.
source "$(dirname "$0")/common.sh"
source scripts/licences.sh

set_up
build_extension "$PG_CONFIG" release
make_run_dir
umask 022

major=$(major_of "$PG_CONFIG")
version=$(extension_version)
libraries=$(installed_path --pkglibdir)
shared=$(installed_path --sharedir)
output=$target_root/packages
root=$run_dir/debian/root
mkdir -p "$output"
copy_extension "$(built_library release)" "$root$libraries" "$root$shared"
strip --strip-unneeded "$root$libraries/pg_weir.so"
licences=$run_dir/THIRD-PARTY-LICENSES
third_party_licences >"$licences"

make_tarball() {
    local name
    name=pg_weir-$version-pg$major-linux-$(uname -m)
    mkdir "$run_dir/$name"
    cp -R "$root$libraries" "$run_dir/$name/lib"
    cp -R "$root$shared/extension" LICENSE "$licences" ./*.md docs examples "$run_dir/$name/"
    # The docs link to the design notes.
    find src crates -name README.md -exec cp --parents {} "$run_dir/$name/" \;
    tar --create --gzip --owner 0 --group 0 --sort name --file "$output/$name.tar.gz" --directory "$run_dir" "$name"
    say "built $output/$name.tar.gz"
}

# The system's libraries that ours needs, and the server if that is Debian's.
dependencies() {
    touch "$run_dir/debian/control"
    # It warns of each of the server's functions, which no library provides.
    (cd "$run_dir" && dpkg-shlibdeps -O --warnings=0 "$root$libraries/pg_weir.so") | sed 's/^shlibs:Depends=//' | tr -d '\n'
    if is_debians_server; then echo ", postgresql-$major"; fi
}

make_deb() {
    local name=postgresql-$major-pg-weir architecture depends
    architecture=$(dpkg --print-architecture)
    mkdir -p "$root/usr/share/doc/$name"
    { cat LICENSE && echo && cat "$licences"; } >"$root/usr/share/doc/$name/copyright"
    gzip --best --no-name <CHANGELOG.md >"$root/usr/share/doc/$name/changelog.gz"
    mkdir "$root/DEBIAN"
    depends=$(dependencies)
    cat >"$root/DEBIAN/control" <<CONTROL
Package: $name
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The pg_weir project}
Installed-Size: $(du --summarize --block-size 1K "$root" | cut -f 1)
Depends: $depends
Section: database
Priority: optional
Description: $(control_value comment)
 pg_weir is an extension for PostgreSQL $major. Its datasets are ordinary tables,
 refreshed on a schedule or by a call.
CONTROL
    dpkg-deb --root-owner-group --build "$root" "$output/${name}_${version}_$architecture.deb" >/dev/null
    say "built $output/${name}_${version}_$architecture.deb"
}

make_tarball
if have dpkg-deb && have dpkg-shlibdeps; then
    make_deb
else
    say "no .deb was built: that takes dpkg-deb and dpkg-shlibdeps, from the package dpkg-dev"
fi
