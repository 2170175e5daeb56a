// SPDX-License-Identifier: GPL-2.0

#include "stand-in.h"

STAND_IN(fabrics, nvmeof_forwarded_param_ops);
