// SPDX-License-Identifier: GPL-2.0
/* The only file that depends on whether the kernel has tools/install/nvme-core.patch. */

#include <linux/device.h>
#include <linux/idr.h>
#include <linux/module.h>

#ifdef HAVE_NVME_SHARED_NAMES
#include <linux/nvme-names.h>

MODULE_INFO(shares_nvme_core, "Y");
#endif

struct ext_nvme_names {
	const struct class *controllers;
	const struct class *subsystems;
	const struct class *generic;
	struct ida *instances;
};

bool ext_nvme_shared_names(struct ext_nvme_names *names)
{
#ifdef HAVE_NVME_SHARED_NAMES
	names->controllers = nvme_shared_names.ctrl_class;
	names->subsystems = nvme_shared_names.subsys_class;
	names->generic = nvme_shared_names.generic_class;
	names->instances = nvme_shared_names.instances;
	return true;
#else
	return false;
#endif
}
