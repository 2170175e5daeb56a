/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_STAND_IN_H
#define NVMEOF_STAND_IN_H

#include <linux/module.h>

#include "../nvmeof/params.h"

/* Exported by the stand-in for nvme-fabrics. */
extern const void *const nvmeof_stand_in_anchor;

/* nvmeof and the installer tell a stand-in from the C driver's module by its version. */
#define STAND_IN(name)							\
	MODULE_DESCRIPTION("Loads nvmeof in place of " name);		\
	MODULE_VERSION("nvmeof");					\
	MODULE_LICENSE("GPL")

/* Using a symbol is what makes a module depend on another. */
#define TRANSPORT_STAND_IN(name)					\
	static const void *const anchor __used = &nvmeof_stand_in_anchor; \
	STAND_IN(name)

#define FORWARDED_PARAM(name)						\
	module_param_cb(name, &nvmeof_forwarded_param_ops, NULL, 0644);	\
	MODULE_PARM_DESC(name, "The parameter of nvmeof that has this name")

#endif
