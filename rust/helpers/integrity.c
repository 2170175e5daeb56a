// SPDX-License-Identifier: GPL-2.0

#include <linux/blk-integrity.h>

struct bio_integrity_payload *ext_bio_integrity(struct bio *bio)
{
	return bio_integrity(bio);
}

/* Gives @bio the metadata that its disk asks for, unless it has some, as blk-mq does. */
void ext_bio_integrity_prep(struct bio *bio)
{
	unsigned int action = bio_integrity_action(bio);
	sector_t sector = bio->bi_iter.bi_sector;

	if (!action)
		return;
	/* Reference tags start from the sector, and blk-mq renumbers them only for a plain write. */
	if (bio_op(bio) == REQ_OP_ZONE_APPEND)
		bio->bi_iter.bi_sector >>= bdev_limits(bio->bi_bdev)->integrity.interval_exp -
					   SECTOR_SHIFT;
	bio_integrity_prep(bio, action);
	bio->bi_iter.bi_sector = sector;
}
