// SPDX-License-Identifier: GPL-2.0

#include "stand-in.h"

static bool register_always = true;
module_param(register_always, bool, 0444);
MODULE_PARM_DESC(register_always, "Has no effect: nvmeof never uses a global key");

STAND_IN(rdma, nvmeof_fabrics_stand_in);
