// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/fault-inject.h>

/* The files and their defaults are those of Documentation/fault-injection/nvme-fault-injection.rst. */
struct ext_fault_inject {
	struct fault_attr attr;
	u16 opcode;
	u16 status;
	bool dont_retry;
};

void ext_fault_inject_init(struct ext_fault_inject *inject)
{
	static const DECLARE_FAULT_ATTR(defaults);

	*inject = (struct ext_fault_inject){ defaults, 0xffff, 1, true };
}

struct dentry *ext_fault_inject_add_files(struct ext_fault_inject *inject, const char *name)
{
	struct dentry *parent = debugfs_create_dir(name, NULL);
	struct dentry *dir = fault_create_debugfs_attr("fault_inject", parent, &inject->attr);

	debugfs_create_x16("opcode", 0600, dir, &inject->opcode);
	debugfs_create_x16("status", 0600, dir, &inject->status);
	debugfs_create_bool("dont_retry", 0600, dir, &inject->dont_retry);
	return parent;
}

bool ext_fault_inject_is_armed(const struct ext_fault_inject *inject)
{
#ifdef CONFIG_FAULT_INJECTION_DEBUG_FS
	return READ_ONCE(inject->attr.probability);
#else
	return false;
#endif
}

/* Whether a command with @opcode is to fail, and if so how. */
bool ext_fault_inject_draw(struct ext_fault_inject *inject, u8 opcode, u16 *status,
			   bool *dont_retry)
{
	u16 wanted = READ_ONCE(inject->opcode);

	*status = READ_ONCE(inject->status);
	*dont_retry = READ_ONCE(inject->dont_retry);
	return (wanted > U8_MAX || wanted == opcode) && should_fail(&inject->attr, 1);
}
