# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For tests that are shell functions, in the guest.

# Runs each function in a shell that ends at the first failure, and shows its trace if it does.
run_tests() {
	local name number=0 failures=0 status

	printf 'KTAP version 1\n1..%d\n' $#
	for name; do
		number=$((number + 1))
		(
			set -euxo pipefail
			"$name"
		) >/tmp/trace 2>&1
		status=$?
		if ((status == 0)); then
			echo "ok $number $name"
		else
			sed 's/^/# /' /tmp/trace
			echo "not ok $number $name"
			failures=$((failures + 1))
		fi
	done
	((failures == 0))
}

# "set -e" overlooks a command that is negated with "!".
fails() {
	if "$@"; then return 1; fi
}

eventually() {
	local deadline=$((SECONDS + 120))

	until "$@"; do
		((SECONDS < deadline))
		sleep 0.2
	done
}

is_loaded() {
	[[ -d /sys/module/$1 ]]
}

is_gone() {
	[[ ! -e $1 ]]
}

has_logged() {
	[[ $(dmesg) == *"$1"* ]]
}

# usage: start_target NQN...; each gets one namespace.
start_target() {
	local nqn arguments=()

	for nqn; do
		arguments+=(--nqn "$nqn" --memory 32M)
	done
	nvmeof-target "${arguments[@]}" >/tmp/target 2>&1 &
	eventually grep -qs '^listening' /tmp/target
}

# usage: connect NQN DISK, where DISK is the name that its namespace must get.
connect() {
	nvme connect --transport tcp --traddr 127.0.0.1 --trsvcid 4420 --nqn "$1" --keep-alive-tmo 120
	eventually test -b "/dev/$2"
	udevadm settle
}
