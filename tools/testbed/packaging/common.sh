# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For the steps that fresh_root.py runs in a fresh Debian root, where the packages are in /debs.

# shellcheck source=tools/testbed/guest/ktap.sh
. /testbed/guest/ktap.sh

export BACKPORTS=trixie-backports
# What the latest command under "watch" printed.
readonly OUTPUT=/tmp/output

watch() {
	"$@" 2>&1 | tee $OUTPUT
}

said() {
	grep -F -- "$1" $OUTPUT
}

dpkg_is_clean() {
	[[ -z $(dpkg --audit) ]]
	apt-get check
}

# Runs apt as a user would. It must succeed, and leave nothing half done.
run_apt() {
	watch apt --yes -o Dpkg::Use-Pty=0 "$@"
	dpkg_is_clean
}

is_installed() {
	[[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1") == installed ]]
}

# Just enough to boot, and to run "booted" at the end of that.
make_bootable() {
	apt-get update
	run_apt install --no-install-recommends systemd-sysv udev kmod e2fsprogs xz-utils "$@"
	install -D -t /usr/local/lib/testbed /testbed/packaging/booted /testbed/guest/ktap.sh
	cp /testbed/packaging/booted.service /etc/systemd/system
	systemctl enable booted.service
	systemctl mask getty.target serial-getty@.service timers.target e2scrub_reap.service \
		ldconfig.service systemd-hwdb-update.service
}

# usage: driver_of RELEASE [MODPROBE OPTION...]; prints "nvmeof" or "C", if the three names agree.
driver_of() {
	local name

	for name in nvme-fabrics nvme-tcp nvme-rdma; do
		case $(modprobe --set-version "$@" --show-depends $name) in
		*/nvmeof.ko*"/updates/nvmeof-default/$name.ko"*) echo nvmeof ;;
		*"/kernel/drivers/nvme/host/$name.ko"*) echo C ;;
		*) echo "no $name" ;;
		esac
	done | sort -u
}

# usage: uses DRIVER RELEASE; both once booted and in the initramfs.
uses() {
	local image=/boot/initrd.img-$2 unpacked

	[[ $(driver_of "$2") == "$1" ]]
	unpacked=$(mktemp -d)
	if command -v unmkinitramfs; then
		unmkinitramfs "$image" "$unpacked"
	else
		(cd "$unpacked" && lsinitrd --unpack "$image")
	fi
	[[ $(driver_of "$2" --dirname "$unpacked") == "$1" ]]
	if [[ $1 == nvmeof ]]; then
		cmp {"$unpacked",}"$(modinfo -k "$2" --filename nvmeof)"
	fi
	rm -r "$unpacked"
}

# usage: is_as_debian_made_it RELEASE
is_as_debian_made_it() {
	[[ -z $(dpkg --verify "linux-modules-$1") ]]
	is_gone "/usr/lib/modules/$1/updates"
	fails grep nvmeof "/usr/lib/modules/$1/modules.dep"
	uses C "$1"
}

no_file_is_left() {
	[[ -z $(find /boot /etc /usr /var -name '*nvmeof*') ]]
}
