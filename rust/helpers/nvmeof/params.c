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
BOUNDED_PARAM(so_priority, 0, 0, 2147483647, "SO_PRIORITY of new TCP connections")
BOUNDED_PARAM(softirq_budget, 131072, 0, 16777216,
	      "Bytes that a TCP queue receives in softirq before a worker takes over")
BOUNDED_PARAM(tls_handshake_timeout, 10, 1, 4294967, "Seconds to wait for a TLS handshake")
BOUNDED_PARAM(zero_copy_min, 4096, 512, 4294967295,
	      "Smallest write, in bytes, that TCP sends without copying")

static bool fence_probes = true;
module_param(fence_probes, bool, 0644);
MODULE_PARM_DESC(fence_probes,
		 "Ask through other paths whether the target still has a controller");

unsigned int nvmeof_param_fence_probes(void)
{
	return READ_ONCE(fence_probes);
}

static bool netns_fallback = true;
module_param(netns_fallback, bool, 0644);
MODULE_PARM_DESC(netns_fallback,
		 "Reconnect in the initial network namespace once the controller's own is abandoned");

unsigned int nvmeof_param_netns_fallback(void)
{
	return READ_ONCE(netns_fallback);
}

static bool wq_unbound;
module_param(wq_unbound, bool, 0644);
MODULE_PARM_DESC(wq_unbound, "Let the workers of new TCP queues run on any CPU");

unsigned int nvmeof_param_wq_unbound(void)
{
	return READ_ONCE(wq_unbound);
}

/* In the order of Policy::ALL in rust/proto/host/multipath.rs. */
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

static const struct kernel_param *find_namesake(const struct kernel_param *other)
{
	for (unsigned int i = 0; i < THIS_MODULE->num_kp; i++) {
		if (!strcmp(THIS_MODULE->kp[i].name, other->name))
			return &THIS_MODULE->kp[i];
	}
	return NULL;
}

static int set_forwarded(const char *text, const struct kernel_param *other)
{
	const struct kernel_param *kp = find_namesake(other);

	/* One that this build lacks is ignored, as an unknown one would be. */
	if (!kp)
		return 0;
	if (!text && !(kp->ops->flags & KERNEL_PARAM_OPS_FL_NOARG))
		return -EINVAL;
	return kp->ops->set(text, kp);
}

static int get_forwarded(char *buffer, const struct kernel_param *other)
{
	const struct kernel_param *kp = find_namesake(other);

	return kp ? kp->ops->get(buffer, kp) : -ENODEV;
}

/* Each of our parameters is one word, so these do without our module's parameter lock. */
const struct kernel_param_ops nvmeof_forwarded_param_ops = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_forwarded,
	.get = get_forwarded,
};
EXPORT_SYMBOL_GPL(nvmeof_forwarded_param_ops);
