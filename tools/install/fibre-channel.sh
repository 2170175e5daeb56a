# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh

# Prints what on this machine needs nvme-fc, which cannot load without the C nvme-fabrics. An
# adapter's driver needs it even for SCSI. It counts if any installed kernel would load it.
fibre_channel_user() (
	for index in /usr/lib/modules/*/modules.dep; do
		release=$(basename "${index%/*}")
		grep -qs ':.*/nvme-fc\.ko' "$index" || continue
		for device in /sys/bus/pci/devices/*; do
			modalias=$(cat "$device/modalias" 2>/dev/null) || continue
			# Only an alias heeds the blacklist. Each driver is listed after what it needs.
			driver=$(modprobe --set-version "$release" --show-depends "$modalias" 2>/dev/null |
				sed -n '\,/nvme-fc\.ko,,$s,^insmod [^ ]*/\([^/ ]*\)\.ko.*,\1,p' | tail -n 1)
			if [ -n "$driver" ]; then
				echo "$driver, the driver of the Fibre Channel adapter at ${device##*/},"
				return
			fi
		done
	done
	if [ -d /sys/module/nvme_fc ]; then
		echo "the Fibre Channel module nvme_fc, which is loaded,"
	fi
)
