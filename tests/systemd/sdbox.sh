#!/bin/bash
# Boot a real systemd as PID 1 in a root of this machine's Debian release, for package and unit tests.
# Needs root, debootstrap and util-linux.
#
#   sdbox.sh build DIR [PKG...]   create the root, with extra packages
#   sdbox.sh boot DIR             start systemd, wait until it is up
#   sdbox.sh run DIR CMD...       run CMD inside; stdio and exit status pass through
#   sdbox.sh stop DIR             shut down, remove the box's cgroup
set -euo pipefail

BOX_ENV=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8)
# No namespace covers the clock, modules, raw devices or the kernel log.
DROP_CAPS=(setpriv --bounding-set
	'-sys_time,-sys_module,-sys_rawio,-syslog,-wake_alarm,-audit_control,-audit_read')

die() { echo "sdbox: $*" >&2; exit 1; }

# A pid alone may be reused; a pid with its start time names one process.
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }

# Sets $pid to the box's PID 1 as seen from outside; fails if the box is down.
alive() {
	local born
	[ -s "$state/pid" ] && read -r pid born <"$state/pid" &&
		[ -n "$born" ] && [ "$(start_time "$pid")" = "$born" ]
}

gone() { ! alive; }

# wait_for SECONDS CMD...
wait_for() {
	local end=$((SECONDS + $1))
	until "${@:2}"; do
		[ "$SECONDS" -lt "$end" ] || return 1
		sleep 0.1
	done
}

build() {
	local pkg
	"${self%/*/*/*}/scripts/debootstrap.sh" "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$dir" \
		systemd systemd-sysv dbus curl procps iproute2 tzdata "$@"
	echo sdbox >"$dir/etc/hostname"
	echo '127.0.0.1 localhost sdbox' >"$dir/etc/hosts"
	: >"$dir/etc/resolv.conf"
	# These would set kernel-wide state, trim the outer disk or go to the network.
	for pkg in systemd-{sysctl,binfmt,modules-load,pstore}.service console-getty.service \
		proc-sys-fs-binfmt_misc.automount {apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer \
		e2scrub_reap.service; do
		ln -sf /dev/null "$dir/etc/systemd/system/$pkg"
	done
	mkdir "$state"
}

# Runs as PID 1 of the new namespaces, so none of these mounts shows outside.
init() {
	local node
	mount --bind "$dir" "$dir"
	cd "$dir"
	mount -t proc proc proc
	mount --bind -o ro proc/sys proc/sys
	mount -t sysfs -o ro sysfs sys
	mount -t cgroup2 cgroup2 sys/fs/cgroup -o "$(cat "$state/cgroup-options")"
	mount -t tmpfs -o mode=755 tmpfs run
	mount -t tmpfs -o mode=755 tmpfs dev
	for node in null zero full random urandom tty; do cp -a "/dev/$node" dev/; done
	mkdir dev/pts dev/shm
	mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
	ln -s pts/ptmx dev/ptmx
	# With a plain chroot, units that use ProtectSystem= and the like would fail.
	pivot_root . mnt
	hash -r
	umount -l /mnt
	mount --make-rshared /
	exec "${BOX_ENV[@]}" container=sdbox "${DROP_CAPS[@]}" /lib/systemd/systemd
}

find_init() {
	pid=$(cat "/proc/$1/task/$1/children" 2>/dev/null) && pid=${pid%% *} &&
		[ -n "$pid" ] && echo "$pid $(start_time "$pid")" >"$state/pid"
}

is_up() {
	alive && [ "$(cat "/proc/$pid/comm")" = systemd ] || return 1
	case $(run systemctl is-system-running 2>/dev/null) in
	running | degraded) ;;
	*) return 1 ;;
	esac
}

boot() {
	local top options cgroup
	gone || die "$dir is already running"
	stop
	read -r top options < <(findmnt -n -t cgroup2 -o TARGET,FS-OPTIONS) ||
		die "no cgroup2 file system is mounted"
	# A child of our own cgroup: whatever limits the caller also limits the box.
	cgroup=$(mktemp -d "$top$(sed -n 's/^0:://p' /proc/self/cgroup)/sdbox.XXXXXX")
	chmod 755 "$cgroup"
	echo "$cgroup" >"$state/cgroup"
	echo "$options" >"$state/cgroup-options"
	(
		echo "$BASHPID" >"$cgroup/cgroup.procs"
		exec setsid unshare --pid --mount --net --uts --ipc --cgroup --fork --kill-child \
			"$self" _init "$dir"
	) </dev/null >"$state/boot.log" 2>&1 &
	if ! wait_for 5 find_init $! || ! wait_for 60 is_up; then
		stop
		die "boot failed: $(cat "$state/boot.log")"
	fi
}

run() {
	alive || die "$dir is not running"
	(
		# Join a cgroup inside the box, or systemd cannot place the caller.
		mkdir -p "$(cat "$state/cgroup")/sdbox-run"
		echo "$BASHPID" >"$(cat "$state/cgroup")/sdbox-run/cgroup.procs"
		exec nsenter --target "$pid" --pid --mount --net --uts --ipc --cgroup \
			"${BOX_ENV[@]}" "${DROP_CAPS[@]}" -- "$@"
	)
}

remove_cgroup() { [ ! -d "$1" ] || find "$1" -depth -type d -exec rmdir {} + 2>/dev/null; }

stop() {
	if alive; then
		kill -s RTMIN+4 "$pid" # systemd's orderly power-off
		# When a PID 1 dies, the kernel ends everything else in its namespace.
		wait_for "${SDBOX_STOP_SECONDS:-30}" gone || kill -s KILL "$pid"
		wait_for 10 gone || die "process $pid does not end"
	fi
	if [ -s "$state/cgroup" ]; then
		wait_for 10 remove_cgroup "$(cat "$state/cgroup")" || die "cgroup is still in use"
	fi
	rm -f "$state/pid" "$state/cgroup"
}

[ $# -ge 2 ] || die "usage: sdbox.sh build DIR [PKG...] | boot DIR | run DIR CMD... | stop DIR"
[ "$(id -u)" = 0 ] || die "must run as root"
self=$(realpath "$0") verb=$1 dir=$(realpath -m "$2")
state=$dir/.sdbox
shift 2
[ "$verb" = build ] || [ -d "$state" ] || die "$dir was not made by 'sdbox.sh build'"
case $verb in
build | boot | stop) "$verb" "$@" ;;
run) [ $# -gt 0 ] || die "run needs a command"; run "$@" ;;
_init) [ $$ = 1 ] || die "_init is internal"; init ;;
*) die "unknown verb $verb" ;;
esac
