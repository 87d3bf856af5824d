#!/bin/bash
# unpack.sh PACKAGE PROGRAM FOLDER
# Takes one program out of a Debian package, without installing the package, unless the program is at hand.
set -euo pipefail

package=$1 program=$2 folder=$3
if command -v "$program" >/dev/null || [ -x "$folder/$program" ]; then
    exit 0
fi
if ! command -v apt-get >/dev/null; then
    echo "The tests need $program, from the package $package." >&2
    exit 1
fi
echo "Unpacking $program from the package $package into $folder"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(
    cd "$work"
    # Package lists of its own, since the system's may be stale and only root can renew those.
    mkdir -p lists/partial
    apt=(apt-get -qq -o Dir::State::lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update || true
    # A later Debian may have given the program a package of its own.
    "${apt[@]}" download "$program" 2>/dev/null || "${apt[@]}" download "$package"
    dpkg-deb --extract ./*.deb root
)
install -D "$work"/root/usr/*bin/"$program" "$folder/$program"
