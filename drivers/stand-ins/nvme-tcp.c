// SPDX-License-Identifier: GPL-2.0

#include "stand-in.h"

FORWARDED_PARAM(so_priority);
FORWARDED_PARAM(tls_handshake_timeout);
FORWARDED_PARAM(wq_unbound);

TRANSPORT_STAND_IN("nvme-tcp");
