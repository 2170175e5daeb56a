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

const struct queue_limits *ext_bio_limits(struct bio *bio)
{
	return bdev_limits(bio->bi_bdev);
}

bool ext_bio_fits_append(struct bio *bio, struct block_device *bdev)
{
	const struct queue_limits *limits = bdev_limits(bdev);
	unsigned int segments;

	return !bio_split_rw_at(bio, limits, &segments,
				limits->max_zone_append_sectors << SECTOR_SHIFT);
}

int ext_bio_split_rw_at(struct bio *bio, unsigned int max_sectors)
{
	unsigned int segments;

	return bio_split_rw_at(bio, ext_bio_limits(bio), &segments, max_sectors << SECTOR_SHIFT);
}
