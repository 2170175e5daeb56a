// SPDX-License-Identifier: GPL-2.0
/*
 * All that this module knows of nvme-core.
 *
 * User space looks for NVMe devices in three classes, which only one module can register, and the
 * N of nvmeN must be unique among them. With tools/install/nvme-core.patch, nvme-core exports
 * both. Without it, they are reached through structures that are private to nvme-core and to the
 * driver core. Their layouts are those of the kernel that is built for, and
 * nvmeof_core_join() checks them against the one that runs.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/idr.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/sysfs.h>

#include "nvme_core.h"

MODULE_INFO(shares_nvme_core, "Y");

#ifdef HAVE_NVME_SHARED_NAMES
#include <linux/nvme-names.h>

int nvmeof_core_join(struct nvmeof_core_classes *classes)
{
	classes->controllers = nvme_shared_names.ctrl_class;
	classes->subsystems = nvme_shared_names.subsys_class;
	classes->generic = nvme_shared_names.generic_class;
	return 0;
}

void *nvmeof_core_get_instance(unsigned int *instance)
{
	int ret = ida_alloc(nvme_shared_names.instances, GFP_KERNEL);

	if (ret < 0)
		return ERR_PTR(ret);
	*instance = ret;
	return xa_mk_value(ret);
}

void nvmeof_core_put_instance(void *holder)
{
	ida_free(nvme_shared_names.instances, xa_to_value(holder));
}

struct device *nvmeof_core_alloc_device(void)
{
	return kzalloc_obj(struct device);
}

void nvmeof_core_free_device(struct device *device)
{
	kfree(device);
}

void nvmeof_core_retract_uevent(struct kobj_uevent_env *env)
{
}

#else /* HAVE_NVME_SHARED_NAMES */

/* Made by tools/kbuild/core-layout, which lists the members that may be used. */
#include "core-layout.h"

#define TRANSPORT "nvmeof"
#define CLASS_VARIABLE "NVME_TRTYPE=" TRANSPORT

static void free_ctrl(struct nvme_ctrl *ctrl)
{
	kfree(ctrl);
}

/* For controllers that nvme_add_ctrl() never sees. Nothing calls their other operations. */
static const struct nvme_ctrl_ops ops = {
	.name = TRANSPORT,
	.free_ctrl = free_ctrl,
};

/* nvme_init_ctrl() is the only export that takes a number from nvme_instance_ida. */
static struct nvme_ctrl *new_holder(size_t size, const struct nvme_ctrl_ops *its_ops)
{
	struct nvme_ctrl *ctrl = kzalloc(size, GFP_KERNEL);
	int ret;

	if (!ctrl)
		return ERR_PTR(-ENOMEM);
	ret = nvme_init_ctrl(ctrl, NULL, its_ops, 0);
	if (ret) {
		kfree(ctrl);
		return ERR_PTR(ret);
	}
	return ctrl;
}

void *nvmeof_core_get_instance(unsigned int *instance)
{
	struct nvme_ctrl *ctrl = new_holder(sizeof(*ctrl), &ops);

	if (!IS_ERR(ctrl))
		*instance = MINOR(ctrl->ctrl_device.devt);
	return ctrl;
}

/* nvme_free_ctrl() frees the number. It cancels work items and cleans up an srcu_struct. */
void nvmeof_core_put_instance(void *holder)
{
	struct nvme_ctrl *ctrl = holder;

	might_sleep();
	put_device(&ctrl->ctrl_device);
}

/* nvme_class_uevent() takes each member for a struct nvme_ctrl, and reads ops->name and opts. */
struct device *nvmeof_core_alloc_device(void)
{
	struct nvme_ctrl *ctrl = kzalloc_obj(*ctrl);

	if (!ctrl)
		return NULL;
	ctrl->ops = &ops;
	return &ctrl->ctrl_device;
}

void nvmeof_core_free_device(struct device *device)
{
	kfree(container_of(device, struct nvme_ctrl, ctrl_device));
}

void nvmeof_core_retract_uevent(struct kobj_uevent_env *env)
{
	if (!env->envp_idx || strcmp(env->envp[env->envp_idx - 1], CLASS_VARIABLE))
		return;
	env->envp_idx--;
	env->buflen = env->envp[env->envp_idx] - env->buf;
	env->envp[env->envp_idx] = NULL;
}

/*
 * The probe is a holder that is there to be examined. It and its operations have room for larger
 * structures than ours, so that finding such a one does no harm.
 */
#define PROBE_SIZE (4 * sizeof(struct nvme_ctrl))

static union {
	struct nvme_ctrl_ops ops;
	void (*slots[4 * sizeof(ops) / sizeof(void *)])(struct nvme_ctrl *ctrl);
} probe_table;

static bool wrong_slot_was_called;

static void wrong_slot(struct nvme_ctrl *ctrl)
{
	wrong_slot_was_called = true;
	kfree(ctrl);
}

static struct nvme_ctrl *new_probe(void)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(probe_table.slots); i++)
		probe_table.slots[i] = wrong_slot;
	probe_table.ops.name = ops.name;
	probe_table.ops.free_ctrl = ops.free_ctrl;
	return new_holder(PROBE_SIZE, &probe_table.ops);
}

static int refuse(const char *finding)
{
	pr_err("cannot join nvme-core: %s. Rebuild nvmeof for this very kernel, or use the C driver\n",
	       finding);
	return -ENOEXEC;
}

static bool has_our_layout(struct nvme_ctrl *probe)
{
	return probe->ops == &probe_table.ops &&
	       dev_get_drvdata(&probe->ctrl_device) == probe &&
	       mem_is_zero(probe + 1, PROBE_SIZE - sizeof(*probe));
}

/* Whether @class does nothing with a member, except perhaps in dev_uevent(). */
static bool is_passive(const struct class *class)
{
	return !class->dev_groups && !class->devnode && !class->shutdown_pre && !class->ns_type &&
	       !class->get_ownership && !class->pm;
}

static int check_controller_class(const struct device *probe)
{
	const struct class *class = probe->class;
	struct kobj_uevent_env *env __free(kfree) = kzalloc_obj(*env);

	if (!env)
		return -ENOMEM;
	if (!class || !class_is_registered(class) || strcmp(class->name, "nvme"))
		return refuse("its controllers are not in the class nvme");
	if (!is_passive(class) || !class->dev_uevent || class->dev_uevent(probe, env) ||
	    env->envp_idx != 1 || strcmp(env->envp[0], CLASS_VARIABLE))
		return refuse("the class nvme expects more of a device than is known");
	return 0;
}

/* nvme-core's other classes stay registered for as long as the one that @known belongs to. */
static const struct class *sibling_class(struct subsys_private *known, const char *name)
{
	struct kobject *directory = kset_find_obj(known->subsys.kobj.kset, name);
	const struct class *class;

	if (!directory)
		return NULL;
	class = container_of(to_kset(directory), struct subsys_private, subsys)->class;
	kobject_put(directory);
	return is_passive(class) && !class->dev_uevent ? class : NULL;
}

static int find_classes(const struct device *probe, struct nvmeof_core_classes *classes)
{
	struct class_dev_iter iter;
	int ret = check_controller_class(probe);

	if (ret)
		return ret;
	classes->controllers = probe->class;

	/* class_to_subsys() is not exported, but an iterator keeps its result. */
	class_dev_iter_init(&iter, probe->class, NULL, NULL);
	if (iter.sp->class != probe->class) {
		ret = refuse("struct subsys_private has another layout");
	} else {
		classes->subsystems = sibling_class(iter.sp, "nvme-subsystem");
		classes->generic = sibling_class(iter.sp, "nvme-generic");
		if (!classes->subsystems || !classes->generic)
			ret = refuse("the class nvme-subsystem or nvme-generic is not as known");
	}
	class_dev_iter_exit(&iter);
	return ret;
}

int nvmeof_core_join(struct nvmeof_core_classes *classes)
{
	struct nvme_ctrl *probe = new_probe();
	int ret;

	if (IS_ERR(probe))
		return PTR_ERR(probe);
	/* Its device cannot be found, so this probe and its number are never freed. */
	if (!has_our_layout(probe))
		return refuse("struct nvme_ctrl has another layout");
	ret = find_classes(&probe->ctrl_device, classes);
	nvmeof_core_put_instance(probe);
	if (!ret && wrong_slot_was_called)
		return refuse("struct nvme_ctrl_ops has another layout");
	return ret;
}
#endif /* HAVE_NVME_SHARED_NAMES */

/* Few of the variables are exported, and a built-in nvme-core has no struct module to search. */
ssize_t nvmeof_core_show_param(const char *name, char *page)
{
	struct kobject *core = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, "nvme_core");
	struct kernfs_node *directory, *file;
	ssize_t ret = -ENOENT;

	if (!core)
		return ret;
	directory = sysfs_get_dirent(core->sd, "parameters");
	file = directory ? sysfs_get_dirent(directory, name) : NULL;
	/* As in sysfs_kf_seq_show(). The file stays, as nvme-core cannot go before this module. */
	if (file)
		ret = core->ktype->sysfs_ops->show(core, file->priv, page);
	sysfs_put(file);
	sysfs_put(directory);
	kobject_put(core);
	return ret;
}
