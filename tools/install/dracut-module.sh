#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Completes dracut's nvmf module, for kernels that have nvmeof.

check() {
	dracut_module_included nvmf && require_kernel_modules nvmeof && return 0
	return 255
}

depends() {
	echo nvmf
}

# A host-only image gets only the modules that are loaded, and nvmeof runs without its stand-ins.
installkernel() {
	hostonly='' instmods nvme_fabrics nvme_tcp nvme_rdma
}
