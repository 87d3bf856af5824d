#!/bin/bash
# enter.sh ROOT USER FOLDER [NAME=VALUE...] COMMAND...
# Run as PID 1 of new namespaces. Becomes the command, in that root, as a container engine would have it.
set -euo pipefail

root=$1 user=$2 folder=$3
shift 3
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
exec chroot --userspec="$user" "$root" env -i --chdir="$folder" "$@"
