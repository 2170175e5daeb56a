/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_STAND_IN_H
#define NVMEOF_STAND_IN_H

#include <linux/module.h>

#include "../../rust/helpers/nvmeof/params.h"

extern const void *const nvmeof_fabrics_stand_in;
extern const void *const nvmeof_rdma_stand_in;
extern const void *const nvmeof_tcp_stand_in;

/*
 * Using @symbol makes the module depend on its exporter. The module's own export shows nvmeof that
 * it is loaded, and its version tells it from its namesake in the C driver.
 */
#define STAND_IN(name, symbol)						\
	const void *const nvmeof_##name##_stand_in = &(symbol);		\
	EXPORT_SYMBOL_GPL(nvmeof_##name##_stand_in);			\
	MODULE_DESCRIPTION("Loads nvmeof in place of nvme-" #name);	\
	MODULE_VERSION("nvmeof");					\
	MODULE_LICENSE("GPL")

#endif
