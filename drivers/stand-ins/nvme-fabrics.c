// SPDX-License-Identifier: GPL-2.0

#include "stand-in.h"

/* Makes this module depend on nvmeof, and lets the transports' stand-ins depend on this one. */
const void *const nvmeof_stand_in_anchor = &nvmeof_forwarded_param_ops;
EXPORT_SYMBOL_GPL(nvmeof_stand_in_anchor);

/*
 * The C driver loads nvme-tcp on the first connect. Its options apply then, and udev imports the
 * TLS keys.
 */
MODULE_SOFTDEP("post: nvme-tcp");

STAND_IN("nvme-fabrics");
