#!/bin/bash
# packages.sh check|install JOB...
# Names the packages that these jobs lack (see packages.txt) or, on Debian, installs them. Names any that is too old.
set -euo pipefail

CC=${CC:-cc}
PYTHON=${PYTHON:-python3}
verb=$1
shift
jobs=" $* "

# Fails if it is absent. For a library, prints its version.
probe() {
    local what=${1#*:}
    case $1 in
    "cmd:\$CC") command -v "${CC%% *}" ;;
    cmd:*) command -v "$what" ;;
    libc) printf '#include <stdio.h>\n__GLIBC__.__GLIBC_MINOR__\n' | $CC -E -P - | tail -n 1 | tr -d ' ' ;;
    lib:*) pkg-config --modversion "$what" ;;
    py:*) "$PYTHON" -c "import $what" ;;
    file:*) compgen -G "$what" ;;
    esac 2>/dev/null
}

survey() {
    local found
    missing=() outdated=()
    while read -r job package test least; do
        [[ $jobs == *" $job "* ]] || continue
        if ! found=$(probe "$test"); then
            missing+=("$package")
        elif [ -n "$least" ] && ! sort --version-sort --check=quiet <<<"$least"$'\n'"$found"; then
            outdated+=("${test#lib:} is $found, and taskd needs $least or later (Debian's package is $package)")
        fi
    done < <(grep '^[a-z]' "$(dirname "$0")/packages.txt")
    [ ${#outdated[@]} -gt 0 ] || return 0
    printf '%s\n' "${outdated[@]}" "Upgrade, or name the folder of a newer library's .pc file in PKG_CONFIG_PATH." >&2
    exit 1
}

give_up() {
    printf 'taskd needs these packages (by their Debian names):\n\n    %s\n\n%s\n' "${missing[*]}" "$1" >&2
    exit 1
}

survey
[ ${#missing[@]} -gt 0 ] || exit 0
grep -qsx 'ID=debian' /etc/os-release || give_up "Install them with this system's package manager."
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

survey
[ ${#missing[@]} = 0 ] || give_up "They are installed, but $CC, pkg-config or $PYTHON does not find them."
