#!/bin/bash
# debootstrap.sh SUITE FOLDER [PACKAGE...]
# Makes a minimal Debian root in an empty folder, from the mirror and through the proxy that this machine's apt uses.
set -euo pipefail

die() {
    echo "$0: $*" >&2
    exit 1
}

suite=$1 root=$2
shift 2
[ "$(id -u)" = 0 ] || die "must run as root"
[ -z "$(ls -A "$root" 2>/dev/null)" ] || die "$root is not empty"
# shellcheck disable=SC2016 # apt expands $(REPO_URI), not the shell
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
[ -n "$mirror" ] || die "apt knows no Debian mirror; run apt-get update"
eval "$(apt-config shell http_proxy Acquire::http::Proxy)"
[ -z "${http_proxy:-}" ] || export http_proxy

mkdir -p "$root"
IFS=,
# debootstrap mounts /proc and /sys in the root: the namespaces keep that from the rest of the machine.
unshare --mount --pid --fork --kill-child --mount-proc --uts --ipc \
    debootstrap --variant=minbase ${1:+"--include=$*"} "$suite" "$root" "$mirror"
[ -z "${http_proxy:-}" ] || echo "Acquire::http::Proxy \"$http_proxy\";" >"$root/etc/apt/apt.conf.d/proxy"
