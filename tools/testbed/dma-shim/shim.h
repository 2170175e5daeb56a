/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SHIM_H
#define SHIM_H

#include <linux/list.h>
#include <linux/mutex.h>
#include <rdma/ib_verbs.h>

/* Bounce buffers that are kept mapped so that nobody else gets them. */
struct shim_swiotlb {
	struct device *device;
	struct mutex lock; /* Guards the rest. */
	struct list_head taken;
	void *source; /* Nothing is copied back, so all the mappings are of this. */
};

extern struct ib_device shim_without_dma;

int shim_register_device(struct ib_device *device, const char *name);

void shim_swiotlb_init(struct shim_swiotlb *swiotlb, struct device *device, struct dentry *dir);
void shim_swiotlb_release(struct shim_swiotlb *swiotlb);

#endif
