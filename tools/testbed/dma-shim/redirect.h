/* SPDX-License-Identifier: GPL-2.0 */
/* Comes before each of rxe's files, and has them treat DMA addresses as hardware would. */
#ifndef REDIRECT_H
#define REDIRECT_H

#include <linux/io.h>
#include <linux/module.h>
#include <linux/skbuff.h>
#include <rdma/ib_umem.h>

#include "shim.h"

/* Without an IOMMU, a DMA address is a physical one. */
#define ib_virt_dma_to_page(address) pfn_to_page(PHYS_PFN(address))
#define ib_virt_dma_to_ptr(address) phys_to_virt(address)

#define ib_register_device(device, name, dma_device) shim_register_device(device, name)
#define ib_umem_get_va(device, ...) ib_umem_get_va(&shim_without_dma, __VA_ARGS__)

#endif
