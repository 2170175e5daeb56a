// SPDX-License-Identifier: GPL-2.0

#include <linux/blk-mq.h>
#include <linux/blkdev.h>
#include <linux/hdreg.h>
#include <linux/magic.h>
#include <linux/mempool.h>
#include <linux/uaccess.h>

/* Rust cannot give a callback that returns a C enum the type that kCFI expects. */
struct ext_mq_ops {
	struct blk_mq_ops ops;
	void (*timed_out)(struct request *rq);
};

enum blk_eh_timer_return ext_mq_timeout(struct request *rq)
{
	container_of_const(rq->q->mq_ops, struct ext_mq_ops, ops)->timed_out(rq);
	return BLK_EH_RESET_TIMER;
}

struct gendisk *ext_blk_alloc_disk(struct queue_limits *limits)
{
	return blk_alloc_disk(limits, NUMA_NO_NODE);
}

struct gendisk *ext_blk_mq_alloc_disk(struct blk_mq_tag_set *set, struct queue_limits *limits)
{
	return blk_mq_alloc_disk(set, limits, NULL);
}

/* The ->complete() of a request that has succeeded. */
void ext_mq_complete(struct request *rq)
{
	blk_mq_end_request(rq, BLK_STS_OK);
}

/* Ends @rq with success: on its submitter's CPU if rq_affinity says so, or else with @batch. */
void ext_blk_mq_end_in_batch(struct request *rq, struct io_comp_batch *batch)
{
	if (blk_mq_rq_cpu(rq) != raw_smp_processor_id() && blk_mq_complete_request_remote(rq))
		return;
	if (blk_mq_add_to_batch(rq, batch, false, blk_mq_end_request_batch))
		return;
	guard(rcu)();
	ext_mq_complete(rq);
}

int ext_blk_mq_dispatch_lock(struct blk_mq_tag_set *set)
{
	return srcu_read_lock(set->srcu);
}

void ext_blk_mq_dispatch_unlock(struct blk_mq_tag_set *set, int section)
{
	srcu_read_unlock(set->srcu, section);
}

unsigned int ext_blk_mq_nr_hw_queues(const struct blk_mq_tag_set *set)
{
	return READ_ONCE(set->nr_hw_queues);
}

bool ext_blk_mq_has_poll_queues(const struct blk_mq_tag_set *set)
{
	return READ_ONCE(set->map[HCTX_TYPE_POLL].nr_queues);
}

/* Whether @cpu submits some type of request to the hardware queue @index. */
bool ext_blk_mq_maps(const struct blk_mq_tag_set *set, unsigned int cpu, unsigned int index)
{
	if (cpu >= nr_cpu_ids || !cpu_possible(cpu))
		return false;
	for (unsigned int i = 0; i < set->nr_maps; i++) {
		if (READ_ONCE(set->map[i].nr_queues) && READ_ONCE(set->map[i].mq_map[cpu]) == index)
			return true;
	}
	return false;
}

void ext_blk_mq_requeue_in(struct request *rq, unsigned long msecs)
{
	struct request_queue *q = rq->q;

	/* Once requeued, @rq may end at any moment and no longer holds the queue. */
	percpu_ref_get(&q->q_usage_counter);
	blk_mq_requeue_request(rq, false);
	/* A pending run sees @rq, and moving it would hold back the others. */
	smp_mb();
	if (!delayed_work_pending(&q->requeue_work))
		blk_mq_delay_kick_requeue_list(q, msecs);
	percpu_ref_put(&q->q_usage_counter);
}

bool ext_bdev_is_partition(struct block_device *bdev)
{
	return bdev_is_partition(bdev);
}

bool ext_blk_rq_has_refused_p2p_pages(struct request *rq)
{
	struct bio *bio;

	if (blk_queue_pci_p2pdma(rq->q))
		return false;
	__rq_for_each_bio(bio, rq)
		if (bio_has_data(bio) && is_pci_p2pdma_page(bio->bi_io_vec->bv_page))
			return true;
	return false;
}

void ext_bio_list_add(struct bio_list *list, struct bio *bio)
{
	bio_list_add(list, bio);
}

void ext_bio_list_merge_init(struct bio_list *list, struct bio_list *other)
{
	bio_list_merge_init(list, other);
}

struct bio *ext_bio_list_pop(struct bio_list *list)
{
	return bio_list_pop(list);
}

void ext_bio_set_dev(struct bio *bio, struct block_device *bdev)
{
	bio_set_dev(bio, bdev);
}

void *ext_mempool_alloc_nowait(struct mempool *pool)
{
	return mempool_alloc(pool, GFP_NOWAIT);
}

/* An element that mempool_free() takes, but never one of the reserve. */
void *ext_mempool_alloc_unreserved(struct mempool *pool)
{
	return pool->alloc(GFP_NOWAIT | __GFP_NOMEMALLOC, pool->pool_data);
}

/* How many requests wait in blk_mq_requeue_request(), and when the oldest timed one was made. */
unsigned int ext_blk_mq_requeued(struct request_queue *q, u64 *oldest_ns)
{
	unsigned int count = 0;
	struct request *rq;

	guard(spinlock_irqsave)(&q->requeue_lock);
	list_for_each_entry(rq, &q->requeue_list, queuelist) {
		count++;
		if (rq->rq_flags & RQF_IO_STAT)
			*oldest_ns = min(*oldest_ns, rq->start_time_ns);
	}
	return count;
}

struct mempool *ext_mempool_create_kmalloc_pool(int reserve, size_t size)
{
	return mempool_create_kmalloc_pool(reserve, size);
}

void ext_queue_limits_start_update(struct request_queue *q, struct queue_limits *limits)
{
	*limits = queue_limits_start_update(q);
}

/*
 * Hands @bio to the blk-mq disk @bdev before returning. Inside ->submit_bio(),
 * submit_bio_noacct() would only add it to current->bio_list, where nothing
 * keeps @bdev alive. A blk-mq disk is the bottom of a stack, so this nests once.
 */
void ext_submit_bio_now(struct bio *bio, struct block_device *bdev)
{
	struct bio_list *deferred = current->bio_list;

	bio_set_dev(bio, bdev);
	bio_set_flag(bio, BIO_REMAPPED);
	/* The head disk has counted its bytes, but a clone or a split does not say so. */
	bio_set_flag(bio, BIO_CGROUP_ACCT);
	current->bio_list = NULL;
	submit_bio_noacct(bio);
	current->bio_list = deferred;
}

/*
 * The s_magic of the file system whose main device is @bdev, or 0.
 *
 * Nothing exported finds that superblock without taking its s_umount, which may
 * be waiting for the caller. Only file systems have holder operations, and
 * setup_bdev_super() makes the superblock the holder. Others may hold with any
 * pointer, and none is pinned, hence the nofault reads and the check of s_bdev.
 */
static unsigned long bdev_fs_magic(struct block_device *bdev)
{
	const struct super_block *sb = READ_ONCE(bdev->bd_holder);
	struct block_device *main_bdev;
	unsigned long magic;

	if (!sb || !READ_ONCE(bdev->bd_holder_ops) ||
	    get_kernel_nofault(main_bdev, &sb->s_bdev) || main_bdev != bdev ||
	    get_kernel_nofault(magic, &sb->s_magic))
		return 0;
	return magic;
}

/* The s_magic of the file system that is mounted on all of these sectors of @disk, or 0. */
unsigned long ext_disk_fs_magic(struct gendisk *disk, sector_t start, sector_t end)
{
	struct block_device *part;
	unsigned long index, magic;

	guard(rcu)();
	xa_for_each(&disk->part_tbl, index, part) {
		if (start < get_start_sect(part) ||
		    end > get_start_sect(part) + bdev_nr_sectors(part))
			continue;
		magic = bdev_fs_magic(part);
		if (magic)
			return magic;
	}
	return 0;
}

unsigned int ext_disk_openers(struct gendisk *disk)
{
	return disk_openers(disk);
}

/* Describes the disk as cylinders of 1 MiB. */
int ext_getgeo(struct gendisk *disk, struct hd_geometry *geometry)
{
	geometry->heads = 64;
	geometry->sectors = 32;
	geometry->cylinders = get_capacity(disk) / (64 * 32);
	return 0;
}

/* As with struct ext_mq_ops, for a callback that takes a C enum. */
struct ext_disk_ops {
	struct block_device_operations ops;
	int (*get_eui)(struct gendisk *disk, u8 *id);
};

int ext_get_unique_id(struct gendisk *disk, u8 id[16], enum blk_unique_id type)
{
	if (type != BLK_UID_EUI64)
		return -EINVAL;
	return container_of_const(disk->fops, struct ext_disk_ops, ops)->get_eui(disk, id);
}
