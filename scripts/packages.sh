#!/bin/bash
# packages.sh check|install JOB...
# Names the packages that these jobs lack (see packages.txt) or, on Debian 12, installs them.
set -euo pipefail

CC=${CC:-cc}
PYTHON=${PYTHON:-python3}
verb=$1
shift
jobs=" $* "

is_present() {
    local what=${1#*:}
    case $1 in
    "cmd:\$CC") command -v "${CC%% *}" ;;
    cmd:*) command -v "$what" ;;
    header:*) echo "#include <$what>" | $CC -E - ;;
    lib:*) pkg-config --exists "$what" ;;
    py:*) "$PYTHON" -c "import $what" ;;
    file:*) compgen -G "$what" ;;
    esac >/dev/null 2>&1
}

find_missing() {
    missing=()
    while read -r job package test; do
        [[ $jobs != *" $job "* ]] || is_present "$test" || missing+=("$package")
    done < <(grep '^[a-z]' "$(dirname "$0")/packages.txt")
}

give_up() {
    printf 'taskd needs these packages (by their Debian names):\n\n    %s\n\n%s\n' "${missing[*]}" "$1" >&2
    exit 1
}

is_debian_12() {
    grep -qsx 'ID=debian' /etc/os-release && grep -qsx 'VERSION_ID="12"' /etc/os-release
}

find_missing
[ ${#missing[@]} -gt 0 ] || exit 0
is_debian_12 || give_up "Install them with this system's package manager."
[ "$verb" = install ] || give_up "Install them with apt-get, or let 'make run' or 'make test' do it."

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600)
if [ "$(id -u)" = 0 ]; then
    echo "Installing with apt-get: ${missing[*]}"
else
    command -v sudo >/dev/null || give_up "There is no sudo here: have root install them with apt-get."
    echo "Installing with apt-get, through sudo: ${missing[*]}"
    apt=(sudo "${apt[@]}")
fi
# One broken source of someone else's must not stand in the way.
"${apt[@]}" update || true
"${apt[@]}" install -y --no-install-recommends "${missing[@]}"

find_missing
[ ${#missing[@]} = 0 ] || give_up "They are installed, but $CC, pkg-config or $PYTHON does not find them."
