// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/seq_file.h>

struct ext_debugfs_text {
	int (*show)(const struct ext_debugfs_text *text, struct seq_file *file);
};

static int debugfs_text_show(struct seq_file *file, void *unused)
{
	const struct ext_debugfs_text *text = file->private;

	return text->show(text, file);
}
DEFINE_SHOW_ATTRIBUTE(debugfs_text);

struct dentry *ext_debugfs_create_dir(const char *name, struct dentry *parent)
{
	return debugfs_create_dir(name, parent);
}

/* A locked-down kernel opens only the files of debugfs that have exactly this mode. */
void ext_debugfs_create_text(const char *name, struct dentry *parent, struct ext_debugfs_text *text)
{
	debugfs_create_file(name, 0444, parent, text, &debugfs_text_fops);
}

void ext_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}
