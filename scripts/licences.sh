# shellcheck shell=bash
# Gathers the licences of the crates that the library links.

# Prints each one's name, version and licence, with a tab between them.
linked_crates() {
    extension_cargo "$PG_CONFIG" tree --locked --edges normal,no-proc-macro --prefix none --format $'{p}\t{l}' |
        grep -v ' (/' | sed -E 's/ \(\*\)$//; s/ v([0-9])/\t\1/' | sort --unique
}

# Prints every crate with its licence files, those of any C library inside it included. A text that several crates
# share is printed once.
third_party_licences() {
    local folders crates name version licence folder file digest
    local -A printed_for
    folders=$(cargo metadata --locked --format-version 1 | grep -oP '"manifest_path":"\K[^"]*(?=Cargo.toml")')
    crates=$(linked_crates)
    echo "pg_weir's library contains Rust's standard library (MIT OR Apache-2.0) and these crates."
    while IFS=$'\t' read -r name version licence; do
        folder=$(grep --fixed-strings --max-count 1 "/$name-$version/" <<<"$folders") || die "cannot find $name $version"
        printf '\n======== %s %s: %s\n' "$name" "$version" "$licence"
        # Some crates have no file, and name only their licence and its holders.
        awk '/^authors = / { in_list = 1 } in_list || /^repository = / { print } /\]$/ { in_list = 0 }' "${folder}Cargo.toml"
        while read -r file; do
            digest=$(tr -d '[:space:]' <"$folder$file" | sha256sum)
            if [[ -n ${printed_for[$digest]:-} ]]; then
                printf '\n-------- %s: the same as %s\n' "$file" "${printed_for[$digest]}"
            else
                printed_for[$digest]="$file of $name $version"
                printf '\n-------- %s\n\n' "$file"
                awk 1 "$folder$file"
            fi
        done < <(find "$folder" -maxdepth 4 -type f -regextype posix-extended \
            -iregex '.*/(licen[cs]e|copying|copyright|notice|unlicense)[^/]*' ! -name '*.rs' -printf '%P\n' | sort)
    done <<<"$crates"
}
