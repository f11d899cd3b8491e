# What quickstart, test and lint share. Source it; it sets $root and leaves the directory alone.
# shellcheck shell=bash
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '\n== %s\n' "$*"; }

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

can_be_root() { [ "$EUID" = 0 ] || { command -v sudo >/dev/null && sudo true; }; }

as_root() {
    if [ "$EUID" = 0 ]; then "$@"; else sudo "$@"; fi
}

# listed NAME...: the lines of scripts/packages/NAME.txt, less comments
listed() {
    local name
    for name; do sed -e 's/#.*//' -e '/^[[:space:]]*$/d' "$root/scripts/packages/$name.txt"; done
}

# install_packages NAME...: install what is missing of those lists
install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian, so nothing is installed. Needed: $(listed "$@" | xargs)" >&2
        return
    fi
    for package in $(listed "$@" | sort -u); do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) = installed* ]] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    can_be_root || die "installing packages takes root or sudo. As root: apt-get install ${missing[*]}"
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends --no-remove \
        "${missing[@]}" >/dev/null
}

# Once there is a configure script, make keeps it up to date.
bootstrap() { [ -x "$root/configure" ] || autoreconf -i "$root"; }

# configure_in DIR [OPTION...]: prepare a build directory, afresh if it was made with other options
configure_in() {
    local dir=$1
    shift
    if [ -f "$dir/Makefile" ] && [ "$(cat "$dir/options" 2>/dev/null)" = "$*" ]; then return; fi
    [ ! -f "$dir/Makefile" ] || make -s -C "$dir" clean >/dev/null
    mkdir -p "$dir"
    # By a relative path, since make cannot bear a space in the path of the checkout.
    (cd "$dir" && "$(realpath --relative-to=. "$root")/configure" --quiet "$@" && echo "$*" >options)
}
