// SPDX-License-Identifier: GPL-2.0
/* Module parameters. Those of module! can be neither seen nor changed in sysfs. */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/gfp.h>
#include <linux/module.h>
#include <linux/string.h>
#include <linux/sysfs.h>

#include "nvme_core.h"
#include "params.h"

/* Each has the value of its namesake in nvme_core until it is set. Under our parameter lock. */
static struct follower {
	const char *name;
	bool is_set;
} followers[] = {
	{ "admin_timeout" },
	{ "io_timeout" },
	{ "iopolicy" },
	{ "max_retries" },
	{ "shutdown_timeout" },
};

static int note_set(const struct kernel_param *kp, int ret)
{
	for (unsigned int i = 0; !ret && i < ARRAY_SIZE(followers); i++) {
		if (!strcmp(followers[i].name, kp->name))
			followers[i].is_set = true;
	}
	return ret;
}

#define BOUNDED_PARAM(name, initial, min, max, description)			\
	static unsigned int name = initial;					\
	static int set_##name(const char *text, const struct kernel_param *kp)	\
	{									\
		return note_set(kp, param_set_uint_minmax(text, kp, min, max));	\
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
BOUNDED_PARAM(gather_us, 40, 0, 1000,
	      "Microseconds that a busy TCP queue may hold a command for the next, 0 for never")
BOUNDED_PARAM(io_timeout, 30, 1, 4294967295, "Seconds to wait for an I/O command")
BOUNDED_PARAM(max_retries, 5, 0, 255, "Retries of a failed command on one path")
BOUNDED_PARAM(shutdown_timeout, 5, 0, 255, "Seconds to wait for a controller to shut down")
BOUNDED_PARAM(so_priority, 0, 0, 2147483647, "SO_PRIORITY of new TCP connections")
BOUNDED_PARAM(softirq_budget, 262144, 0, 16777216,
	      "Bytes that a TCP queue receives in one softirq run before a worker takes over")
BOUNDED_PARAM(tls_handshake_timeout, 10, 1, 4294967, "Seconds to wait for a TLS handshake")
BOUNDED_PARAM(zero_copy_min, 4096, 512, 4294967295,
	      "Smallest write, in bytes, that TCP sends without copying")

/* These take what the files of the same names in sysfs take, so the driver's parser rules on them. */
static DEFINE_SPINLOCK(text_lock);

static int set_text(const char *text, const struct kernel_param *kp)
{
	if (strlen(text) >= NVMEOF_PARAM_TEXT_SIZE || !nvmeof_text_param_is_valid(kp->name, text))
		return -EINVAL;
	guard(spinlock)(&text_lock);
	strscpy_pad(kp->arg, skip_spaces(text), NVMEOF_PARAM_TEXT_SIZE);
	strim(kp->arg);
	return 0;
}

static int get_text(char *buffer, const struct kernel_param *kp)
{
	guard(spinlock)(&text_lock);
	return sysfs_emit(buffer, "%s\n", (const char *)kp->arg);
}

#define TEXT_PARAM(name, initial, description)				\
	static char name[NVMEOF_PARAM_TEXT_SIZE] = initial;		\
	module_param_call(name, set_text, get_text, name, 0644);	\
	MODULE_PARM_DESC(name, description);				\
	void nvmeof_param_##name(u8 *text)				\
	{								\
		guard(spinlock)(&text_lock);				\
		memcpy(text, name, sizeof(name));			\
	}

TEXT_PARAM(delayed_removal_secs, "0", "Seconds that a new disk stays after its last path")
TEXT_PARAM(fence_margin_ms, "1000", "Milliseconds that a new controller's fences allow without CQT")
TEXT_PARAM(fencing, "auto", "Fences of new controllers: auto, range, strict, off or a time")
TEXT_PARAM(inaccessible_tmo, "off", "Seconds that a new disk's I/O waits for inaccessible paths")
TEXT_PARAM(io_deadline, "off", "Seconds within which each I/O of a new disk succeeds or fails")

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
	return note_set(kp, 0);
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

static const struct kernel_param *find_param(const char *name)
{
	for (unsigned int i = 0; i < THIS_MODULE->num_kp; i++) {
		if (!strcmp(THIS_MODULE->kp[i].name, name))
			return &THIS_MODULE->kp[i];
	}
	return NULL;
}

/* @page is for the text. No two parameter locks are held at once, as they share a lockdep class. */
static void follow(struct follower *follower, char *page)
{
	const struct kernel_param *kp = find_param(follower->name);

	/* There is no iopolicy without CONFIG_NVME_MULTIPATH. */
	if (nvmeof_core_show_param(follower->name, page) < 0)
		return;
	kernel_param_lock(THIS_MODULE);
	if (!follower->is_set) {
		if (kp->ops->set(page, kp))
			pr_warn_ratelimited("ignoring nvme_core.%s=%s: it is out of range\n",
					    follower->name, strim(page));
		follower->is_set = false;
	}
	kernel_param_unlock(THIS_MODULE);
}

int nvmeof_params_follow_core(void)
{
	/* Or one connect could store a value that is older than what another has stored. */
	static DEFINE_MUTEX(lock);
	char *page;

	if (!IS_ENABLED(CONFIG_NVMEOF_SHARE_CORE))
		return 0;
	page = (char *)get_zeroed_page(GFP_KERNEL);
	if (!page)
		return -ENOMEM;
	mutex_lock(&lock);
	for (unsigned int i = 0; i < ARRAY_SIZE(followers); i++)
		follow(&followers[i], page);
	mutex_unlock(&lock);
	if (nvmeof_core_show_param("multipath", page) < 0 || *page == 'N')
		pr_notice_once("nvme_core has multipath off, but each namespace still gets one disk for all its paths\n");
	free_page((unsigned long)page);
	return 0;
}

static int set_forwarded(const char *text, const struct kernel_param *other)
{
	const struct kernel_param *kp = find_param(other->name);

	/* One that this build lacks is ignored, as an unknown one would be. */
	if (!kp)
		return 0;
	if (!text && !(kp->ops->flags & KERNEL_PARAM_OPS_FL_NOARG))
		return -EINVAL;
	return kp->ops->set(text, kp);
}

static int get_forwarded(char *buffer, const struct kernel_param *other)
{
	const struct kernel_param *kp = find_param(other->name);

	return kp ? kp->ops->get(buffer, kp) : -ENODEV;
}

/* Each of our parameters is one word, so these do without our module's parameter lock. */
const struct kernel_param_ops nvmeof_forwarded_param_ops = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_forwarded,
	.get = get_forwarded,
};
EXPORT_SYMBOL_GPL(nvmeof_forwarded_param_ops);
