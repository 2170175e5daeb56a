/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_NVME_CORE_H
#define NVMEOF_NVME_CORE_H

#include <linux/device.h>

struct nvmeof_core_classes {
	const struct class *controllers;
	const struct class *subsystems;
	const struct class *generic;
};

/* Logs why if it fails. Nothing else here may then be called. */
int nvmeof_core_join(struct nvmeof_core_classes *classes);

/* Returns what to pass to nvmeof_core_put_instance(), or an ERR_PTR. Both may sleep. */
void *nvmeof_core_get_instance(unsigned int *instance);
void nvmeof_core_put_instance(void *holder);

/* A zeroed device that the class of controllers can take as a member, or NULL. */
struct device *nvmeof_core_alloc_device(void);
void nvmeof_core_free_device(struct device *device);

/* Removes what that class has just added to a uevent of such a device. */
void nvmeof_core_retract_uevent(struct kobj_uevent_env *env);

/* Fills @page with the text of /sys/module/nvme_core/parameters/@name. May sleep. */
ssize_t nvmeof_core_show_param(const char *name, char *page);

#endif
