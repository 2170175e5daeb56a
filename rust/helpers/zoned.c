// SPDX-License-Identifier: GPL-2.0

#include <linux/blkdev.h>

int ext_blk_revalidate_disk_zones(struct gendisk *disk)
{
	return IS_ENABLED(CONFIG_BLK_DEV_ZONED) ? blk_revalidate_disk_zones(disk) : -EOPNOTSUPP;
}

int ext_disk_report_zone(struct gendisk *disk, struct blk_zone *zone, unsigned int index,
			 struct blk_report_zones_args *args)
{
	if (!IS_ENABLED(CONFIG_BLK_DEV_ZONED))
		return -EOPNOTSUPP;
	return disk_report_zone(disk, zone, index, args);
}

/* Whether the disk of the append @bio takes it whole. The block layer warns of one that it cannot. */
bool ext_bio_append_fits(struct bio *bio)
{
	const struct queue_limits *limits = bdev_limits(bio->bi_bdev);
	unsigned int segments;

	return !bio_split_rw_at(bio, limits, &segments,
				limits->max_zone_append_sectors << SECTOR_SHIFT);
}
