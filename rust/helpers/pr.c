// SPDX-License-Identifier: GPL-2.0

#include <linux/blkdev.h>
#include <linux/pr.h>

/* Rust cannot give a callback that takes a C enum the type that kCFI expects. */
struct ext_pr_ops {
	struct pr_ops ops;
	int (*reserve)(struct block_device *bdev, u64 key, u32 type, u32 flags);
	int (*release)(struct block_device *bdev, u64 key, u32 type);
	int (*preempt)(struct block_device *bdev, u64 key, u64 victim, u32 type, bool abort);
};

static const struct ext_pr_ops *pr_ops_of(struct block_device *bdev)
{
	return container_of_const(bdev->bd_disk->fops->pr_ops, struct ext_pr_ops, ops);
}

int ext_pr_reserve(struct block_device *bdev, u64 key, enum pr_type type, u32 flags)
{
	return pr_ops_of(bdev)->reserve(bdev, key, type, flags);
}

int ext_pr_release(struct block_device *bdev, u64 key, enum pr_type type)
{
	return pr_ops_of(bdev)->release(bdev, key, type);
}

int ext_pr_preempt(struct block_device *bdev, u64 key, u64 victim, enum pr_type type, bool abort)
{
	return pr_ops_of(bdev)->preempt(bdev, key, victim, type, abort);
}
