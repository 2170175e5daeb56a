// SPDX-License-Identifier: GPL-2.0

#include <linux/fs.h>
#include <linux/idr.h>
#include <linux/jiffies.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/notifier.h>
#include <linux/percpu.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/string.h>
#include <linux/topology.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

u32 __percpu *ext_alloc_percpu_u32(void)
{
	return alloc_percpu(u32);
}

u32 ext_this_cpu_inc_return_u32(u32 __percpu *count)
{
	return this_cpu_inc_return(*count);
}

void __percpu *ext_alloc_percpu(size_t size, size_t align)
{
	return __alloc_percpu(size, align);
}

/* NULL for a CPU that this machine can never have. */
void *ext_per_cpu_ptr(void __percpu *area, unsigned int cpu)
{
	return cpu < nr_cpu_ids && cpu_possible(cpu) ? per_cpu_ptr(area, cpu) : NULL;
}

unsigned int ext_nr_cpu_ids(void)
{
	return nr_cpu_ids;
}

struct workqueue_struct *ext_alloc_workqueue(const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", flags, WQ_MAX_ACTIVE, name);
}

bool ext_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

bool ext_current_is_rt_or_dl(void)
{
	return rt_or_dl_task(current);
}

void ext_ida_init(struct ida *ida)
{
	ida_init(ida);
}

void ext_init_delayed_work(struct delayed_work *work, work_func_t func,
			   const char *name, struct lock_class_key *key)
{
	INIT_DELAYED_WORK(work, func);
	/* The macro gives every work item initialised here the same lock class. */
	lockdep_init_map(&work->work.lockdep_map, name, key, 0);
}

void ext_init_work(struct work_struct *work, work_func_t func)
{
	INIT_WORK(work, func);
}

/* The pool of a CPU that goes offline just then still runs its work, on other CPUs. */
bool ext_queue_work_near(unsigned int cpu, struct workqueue_struct *wq, struct delayed_work *work)
{
	if (cpu >= nr_cpu_ids || !cpu_online(cpu))
		cpu = WORK_CPU_UNBOUND;
	return queue_delayed_work_on(cpu, wq, work, 0);
}

void ext_queue_bh_work(struct work_struct *work)
{
	queue_work(system_bh_wq, work);
}

void ext_init_waitqueue_head(struct wait_queue_head *head)
{
	init_waitqueue_head(head);
}

void ext_init_woken_wait(struct wait_queue_entry *entry)
{
	init_wait_func(entry, woken_wake_function);
}

struct cdev *ext_inode_cdev(const struct inode *inode)
{
	return inode->i_cdev;
}

void ext_this_cpu_record(u64 __percpu *count, u64 __percpu *sum, u64 sample)
{
	this_cpu_inc(*count);
	this_cpu_add(*sum, sample);
}

s64 ext_ktime_get_real_ns(void)
{
	return ktime_get_real_ns();
}

unsigned long ext_jiffies(void)
{
	return jiffies;
}

unsigned int ext_jiffies_in_msecs(void)
{
	return jiffies_to_msecs(jiffies);
}

unsigned int ext_memalloc_flags(void)
{
	return current->flags & (PF_MEMALLOC_NOIO | PF_MEMALLOC);
}

unsigned int ext_memalloc_flags_save(unsigned int flags)
{
	return memalloc_flags_save(flags);
}

unsigned int ext_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

unsigned int ext_memalloc_noreclaim_save(void)
{
	return memalloc_noreclaim_save();
}

void ext_memalloc_flags_restore(unsigned int flags)
{
	memalloc_flags_restore(flags);
}

void ext_memzero_explicit(void *start, size_t size)
{
	memzero_explicit(start, size);
}

int ext_node_distance_from_here(int node)
{
	if (node < 0 || node >= nr_node_ids)
		return LOCAL_DISTANCE;
	return node_distance(cpu_to_node(raw_smp_processor_id()), node);
}

unsigned int ext_num_online_cpus(void)
{
	return num_online_cpus();
}

void *ext_page_address(const struct page *page)
{
	return page_address(page);
}

void ext_print_online_nodes(char *text, size_t size)
{
	scnprintf(text, size, "%*pbl", nodemask_pr_args(&node_online_map));
}

void ext_ratelimit_state_init(struct ratelimit_state *state, int interval, int burst)
{
	ratelimit_state_init(state, interval, burst);
}

bool ext_symbol_is_exported(const char *name)
{
	if (!__symbol_get(name))
		return false;
#ifdef CONFIG_MODULE_UNLOAD
	__symbol_put(name);
#endif
	return true;
}

void ext_module_get(void)
{
	__module_get(THIS_MODULE);
}

void ext_module_put(void)
{
	module_put(THIS_MODULE);
}

void ext_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

const char *ext_module_name(const struct module *module)
{
	return module->name;
}

const char *ext_module_version(const struct module *module)
{
	return module->version;
}

int ext_notifier_from_errno(int error)
{
	return notifier_from_errno(error);
}

struct page *ext_virt_to_page(const void *address)
{
	return virt_to_page(address);
}
