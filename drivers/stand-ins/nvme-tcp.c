// SPDX-License-Identifier: GPL-2.0

#include "stand-in.h"

#define FORWARDED_PARAM(name)						\
	module_param_cb(name, &nvmeof_forwarded_param_ops, NULL, 0644);	\
	MODULE_PARM_DESC(name, "The parameter of nvmeof that has this name")

FORWARDED_PARAM(so_priority);
FORWARDED_PARAM(tls_handshake_timeout);
FORWARDED_PARAM(wq_unbound);

STAND_IN(tcp, nvmeof_fabrics_stand_in);
