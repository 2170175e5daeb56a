// SPDX-License-Identifier: GPL-2.0
/*
 * Functions that wrap C macros and inline functions so that Rust can call them.
 * They hold no policy. Their only callers are generated from this same file.
 */

#include <linux/compiler.h>

__diag_push();
__diag_ignore_all("-Wmissing-prototypes", "bindgen reads the definitions");
#pragma GCC diagnostic ignored "-Wmissing-declarations"

#ifdef CONFIG_NVMEOF_AUTH
#include "auth.c"
#endif
#include "block.c"
#include "core.c"
#include "debugfs.c"
#include "fault_inject.c"
#include "hwmon.c"
#include "integrity.c"
#include "net.c"
#ifdef CONFIG_NVMEOF_TLS
#include "tls.c"
#endif
#include "pr.c"
#include "user.c"
#include "zoned.c"
#ifdef CONFIG_NVMEOF_RDMA
#include "rdma.c"
#endif

__diag_pop();
