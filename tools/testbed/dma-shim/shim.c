// SPDX-License-Identifier: GPL-2.0
/*
 * Makes rxe an adapter that goes through the DMA API, has limits and offers interrupt moderation.
 * With swiotlb=force its users' memory is then bounced, so every sync and unmap matters.
 *
 * Each adapter has a directory in debugfs, dma-shim-NAME. What is set and counted there concerns
 * only users in the kernel, so a target in user space can share the adapter.
 */

#include <linux/debugfs.h>
#include <linux/dma-mapping.h>
#include <linux/platform_device.h>

#include "shim.h"

struct shim {
	struct ib_device_ops rxe;
	struct platform_device *bus;
	struct dentry *dir;
	struct shim_swiotlb swiotlb;
	u32 max_regions;
	atomic_t regions;
	atomic_t arms;
	atomic_t moderations;
};

/* User space cannot sync, so its memory is pinned for this device, which maps nothing. */
struct ib_device shim_without_dma;

static struct shim *to_shim(struct ib_device *device)
{
	return dev_get_drvdata(device->dma_device);
}

static struct ib_mr *shim_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct shim *shim = to_shim(pd->device);
	struct ib_mr *mr = ERR_PTR(-ENOMEM);

	if (pages > pd->device->attrs.max_fast_reg_page_list_len)
		return ERR_PTR(-EINVAL);
	if (atomic_inc_return(&shim->regions) <= READ_ONCE(shim->max_regions))
		mr = shim->rxe.alloc_mr(pd, type, pages);
	if (IS_ERR(mr))
		atomic_dec(&shim->regions);
	return mr;
}

static int shim_dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	struct shim *shim = to_shim(mr->device);

	if (mr->type == IB_MR_TYPE_MEM_REG)
		atomic_dec(&shim->regions);
	return shim->rxe.dereg_mr(mr, udata);
}

static int shim_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	const struct ib_device_attr *attrs = &qp->device->attrs;
	const struct ib_qp_cap *cap = &init->cap;

	if (!udata && (cap->max_send_sge > attrs->max_send_sge ||
		       max(cap->max_send_wr, cap->max_recv_wr) > attrs->max_qp_wr))
		return -EINVAL;
	return to_shim(qp->device)->rxe.create_qp(qp, init, udata);
}

/* A completion queue interrupts once for each time that it is armed. */
static int shim_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	struct shim *shim = to_shim(cq->device);

	if (!cq->uobject)
		atomic_inc(&shim->arms);
	return shim->rxe.req_notify_cq(cq, flags);
}

/* The periods are at most 32 us, less than an emulated completion takes, so this only counts. */
static int shim_modify_cq(struct ib_cq *cq, u16 count, u16 period)
{
	atomic_inc(&to_shim(cq->device)->moderations);
	return 0;
}

static void shim_dealloc_driver(struct ib_device *device)
{
	struct shim *shim = to_shim(device);

	debugfs_remove(shim->dir);
	shim_swiotlb_release(&shim->swiotlb);
	shim->rxe.dealloc_driver(device);
	platform_device_unregister(shim->bus);
	kfree(shim);
}

static void add_files(struct shim *shim, struct ib_device *device, const char *name)
{
	char dir_name[sizeof("dma-shim-") + IB_DEVICE_NAME_MAX];
	struct ib_device_attr *attrs = &device->attrs;
	struct dentry *dir;

	snprintf(dir_name, sizeof(dir_name), "dma-shim-%s", name);
	dir = debugfs_create_dir(dir_name, NULL);
	shim->dir = dir;
	debugfs_create_u32("driver_id", 0600, dir, &device->ops.driver_id);
	debugfs_create_u32("max_send_sge", 0600, dir, &attrs->max_send_sge);
	debugfs_create_u32("max_qp_wr", 0600, dir, &attrs->max_qp_wr);
	debugfs_create_u32("max_region_pages", 0600, dir, &attrs->max_fast_reg_page_list_len);
	debugfs_create_u32("max_regions", 0600, dir, &shim->max_regions);
	debugfs_create_atomic_t("regions", 0400, dir, &shim->regions);
	debugfs_create_atomic_t("arms", 0400, dir, &shim->arms);
	debugfs_create_atomic_t("moderations", 0400, dir, &shim->moderations);
	shim_swiotlb_init(&shim->swiotlb, &shim->bus->dev, dir);
}

int shim_register_device(struct ib_device *device, const char *name)
{
	const struct platform_device_info info = {
		.name = "dma-shim",
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(64),
	};
	struct shim *shim __free(kfree) = kzalloc_obj(*shim);
	struct platform_device *bus;

	if (!shim)
		return -ENOMEM;
	bus = platform_device_register_full(&info);
	if (IS_ERR(bus))
		return PTR_ERR(bus);
	dma_set_max_seg_size(&bus->dev, UINT_MAX);
	shim->bus = bus;
	shim->max_regions = U32_MAX;
	shim->rxe = device->ops;
	add_files(shim, device, name);

	/* From here on shim_dealloc_driver() cleans up, also if the registration fails. */
	platform_set_drvdata(bus, no_free_ptr(shim));
	device->dma_device = &bus->dev;
	device->ops.dealloc_driver = shim_dealloc_driver;
	device->ops.alloc_mr = shim_alloc_mr;
	device->ops.dereg_mr = shim_dereg_mr;
	device->ops.create_qp = shim_create_qp;
	device->ops.req_notify_cq = shim_req_notify_cq;
	device->ops.modify_cq = shim_modify_cq;
	device->use_cq_dim = true;
	return ib_register_device(device, name, &bus->dev);
}
