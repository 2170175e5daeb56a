// SPDX-License-Identifier: GPL-2.0
/* Uses up the kernel's bounce buffers, as another device could. */

#include <linux/debugfs.h>
#include <linux/dma-mapping.h>
#include <linux/slab.h>
#include <linux/swiotlb.h>

#include "shim.h"

#define LARGEST (IO_TLB_SEGSIZE * IO_TLB_SIZE)

struct mapping {
	struct list_head node;
	dma_addr_t address;
	size_t size;
};

/* Maps @size bytes again and again, until that fails or has been done @count times. */
static void take(struct shim_swiotlb *swiotlb, struct list_head *list, size_t size, u64 count)
{
	struct device *device = swiotlb->device;

	while (count--) {
		struct mapping *mapping = kmalloc_obj(*mapping);

		if (!mapping)
			return;
		mapping->size = size;
		mapping->address = dma_map_single_attrs(device, swiotlb->source, size,
							DMA_TO_DEVICE, DMA_ATTR_NO_WARN);
		if (dma_mapping_error(device, mapping->address)) {
			kfree(mapping);
			return;
		}
		list_add(&mapping->node, list);
	}
}

static void give_back(struct device *device, struct list_head *list)
{
	struct mapping *mapping, *next;

	list_for_each_entry_safe(mapping, next, list, node) {
		dma_unmap_single_attrs(device, mapping->address, mapping->size, DMA_TO_DEVICE,
				       DMA_ATTR_NO_WARN);
		list_del(&mapping->node);
		kfree(mapping);
	}
}

void shim_swiotlb_release(struct shim_swiotlb *swiotlb)
{
	give_back(swiotlb->device, &swiotlb->taken);
	kfree(swiotlb->source);
}

/* Leaves room for @count mappings of the largest size. A negative count gives everything back. */
static int leave(void *data, u64 count)
{
	struct shim_swiotlb *swiotlb = data;
	LIST_HEAD(spared);

	guard(mutex)(&swiotlb->lock);
	give_back(swiotlb->device, &swiotlb->taken);
	if ((s64)count < 0)
		return 0;
	if (!swiotlb->source)
		swiotlb->source = kzalloc(LARGEST, GFP_KERNEL);
	if (!swiotlb->source)
		return -ENOMEM;
	take(swiotlb, &spared, LARGEST, count);
	for (size_t size = LARGEST; size >= IO_TLB_SIZE; size /= 2)
		take(swiotlb, &swiotlb->taken, size, U64_MAX);
	give_back(swiotlb->device, &spared);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE_SIGNED(leave_fops, NULL, leave, "%lld\n");

void shim_swiotlb_init(struct shim_swiotlb *swiotlb, struct device *device, struct dentry *dir)
{
	swiotlb->device = device;
	mutex_init(&swiotlb->lock);
	INIT_LIST_HEAD(&swiotlb->taken);
	debugfs_create_file_unsafe("leave_bounce_buffers", 0200, dir, swiotlb, &leave_fops);
}
