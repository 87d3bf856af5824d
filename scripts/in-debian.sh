#!/bin/bash
# in-debian.sh SUITE FOLDER COMMAND...
# Runs a command in a copy of this source tree, inside a Debian root that has only make to begin with.
# The root is made in FOLDER unless it is there already, with what earlier runs installed and built.
# It shares the machine's network and its root user, so it is no security boundary.
set -euo pipefail

self=$(realpath "$0") suite=$1 root=$(realpath -m "$2")
source=${self%/*/*}

make_root() {
    "$source/scripts/debootstrap.sh" "$suite" "$root" make
    # Packages must not start their servers, which would listen on the machine's own ports.
    printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$root/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
    mkdir "$root/srv/taskd"
}

# Unchanged files keep their times, so that a kept root builds only what has changed.
copy_source() {
    rsync --recursive --links --perms --checksum --delete --exclude=/.git --filter=':- .gitignore' \
        "$source/" "$root/srv/taskd"
}

# Runs as PID 1 of new namespaces, so no mount and no process outlives the command.
enter() {
    mount --bind "$root" "$root"
    cd "$root"
    cp /etc/hosts /etc/resolv.conf etc/
    cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" etc/pip-authorities.pem
    mount -t proc proc proc
    mount --rbind /sys sys
    mount --rbind /dev dev
    mount -t tmpfs tmpfs dev/shm
    # In a plain chroot the kernel would refuse the user namespaces that some tests make.
    pivot_root . mnt
    hash -r
    umount -l /mnt
    cd /srv/taskd
    # pip reaches its index as it does outside. Not by exec: this shell has to reap the orphans.
    env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 PIP_CERT=/etc/pip-authorities.pem \
        ${PIP_INDEX_URL:+"PIP_INDEX_URL=$PIP_INDEX_URL"} ${https_proxy:+"PIP_PROXY=$https_proxy"} "$@" || exit
}

if [ $$ = 1 ]; then
    enter "${@:3}"
else
    [ -d "$root/srv/taskd" ] || make_root
    copy_source
    exec unshare --mount --pid --ipc --fork --kill-child "$self" "$@"
fi
