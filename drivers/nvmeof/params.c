// SPDX-License-Identifier: GPL-2.0
/* Module parameters. Those of module! can be neither seen nor changed in sysfs. */

#include <linux/module.h>
#include <linux/string.h>
#include <linux/sysfs.h>

#include "params.h"

#define BOUNDED_PARAM(name, initial, min, max, description)			\
	static unsigned int name = initial;					\
	static int set_##name(const char *text, const struct kernel_param *kp)	\
	{									\
		return param_set_uint_minmax(text, kp, min, max);		\
	}									\
	module_param_call(name, set_##name, param_get_uint, &name, 0644);	\
	MODULE_PARM_DESC(name, description " (" #min " to " #max ")");		\
	unsigned int nvmeof_param_##name(void)					\
	{									\
		return READ_ONCE(name);						\
	}

BOUNDED_PARAM(admin_timeout, 60, 1, 4294967295, "Seconds to wait for an admin command")
BOUNDED_PARAM(bulk_backlog_us, 500, 0, 1000000,
	      "Microseconds of write data that TCP queues ahead of urgent commands, 0 for no limit")
BOUNDED_PARAM(io_timeout, 30, 1, 4294967295, "Seconds to wait for an I/O command")
BOUNDED_PARAM(max_retries, 5, 0, 255, "Retries of a failed command on one path")
BOUNDED_PARAM(shutdown_timeout, 5, 0, 255, "Seconds to wait for a controller to shut down")
BOUNDED_PARAM(softirq_budget, 131072, 0, 16777216,
	      "Bytes that a TCP queue receives in softirq before a worker takes over")
BOUNDED_PARAM(tls_handshake_timeout, 10, 1, 4294967, "Seconds to wait for a TLS handshake")
BOUNDED_PARAM(zero_copy_min, 4096, 512, 4294967295,
	      "Smallest write, in bytes, that TCP sends without copying")

static bool wq_unbound;
module_param(wq_unbound, bool, 0644);
MODULE_PARM_DESC(wq_unbound, "Let the workers of new TCP queues run on any CPU");

unsigned int nvmeof_param_wq_unbound(void)
{
	return READ_ONCE(wq_unbound);
}

/* In the order of Policy::ALL in rust/proto/multipath.rs. */
static const char *const policies[] = { "numa", "round-robin", "queue-depth", "latency" };
static unsigned int iopolicy;

static int set_iopolicy(const char *text, const struct kernel_param *kp)
{
	int index = sysfs_match_string(policies, text);

	if (index < 0)
		return index;
	WRITE_ONCE(iopolicy, index);
	return 0;
}

static int get_iopolicy(char *buffer, const struct kernel_param *kp)
{
	return sysfs_emit(buffer, "%s\n", policies[nvmeof_param_iopolicy()]);
}

module_param_call(iopolicy, set_iopolicy, get_iopolicy, NULL, 0644);
MODULE_PARM_DESC(iopolicy, "Path policy of new subsystems: numa, round-robin, queue-depth or latency");

unsigned int nvmeof_param_iopolicy(void)
{
	return READ_ONCE(iopolicy);
}
