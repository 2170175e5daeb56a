/* SPDX-License-Identifier: GPL-2.0 */
/* The input of bindgen. */

#include <linux/capability.h>
#include <linux/cdev.h>
#include <linux/crc32.h>
#include <linux/idr.h>
#include <linux/inet.h>
#include <linux/random.h>
#include <linux/uuid.h>

#include "../helpers/helpers.c"
#include "../helpers/nvmeof/nvme_core.h"
#include "../helpers/nvmeof/params.h"

/* bindgen cannot evaluate macros that hold a cast. Kbuild strips the prefix again. */
#define CONST(type, name) const type EXT_CONST_##name = name

CONST(unsigned int, BIO_CHAIN);
CONST(blk_features_t, BLK_FEAT_ATOMIC_WRITES);
CONST(blk_features_t, BLK_FEAT_FUA);
CONST(blk_features_t, BLK_FEAT_IO_STAT);
CONST(blk_features_t, BLK_FEAT_NOWAIT);
CONST(blk_features_t, BLK_FEAT_POLL);
CONST(blk_features_t, BLK_FEAT_PCI_P2PDMA);
CONST(blk_features_t, BLK_FEAT_ROTATIONAL);
CONST(blk_features_t, BLK_FEAT_STABLE_WRITES);
CONST(blk_features_t, BLK_FEAT_WRITE_CACHE);
CONST(blk_features_t, BLK_FEAT_ZONED);
CONST(unsigned int, BLK_MAX_BLOCK_SIZE);
CONST(unsigned int, BLK_MQ_F_BLOCKING);
CONST(unsigned int, BLK_MQ_F_NO_SCHED_BY_DEFAULT);
CONST(blk_mq_req_flags_t, BLK_MQ_REQ_NOWAIT);
CONST(blk_mode_t, BLK_OPEN_WRITE);
CONST(blk_status_t, BLK_STS_INVAL);
CONST(blk_status_t, BLK_STS_IOERR);
CONST(blk_status_t, BLK_STS_MEDIUM);
CONST(blk_status_t, BLK_STS_NOSPC);
CONST(blk_status_t, BLK_STS_NOTSUPP);
CONST(blk_status_t, BLK_STS_OK);
CONST(blk_status_t, BLK_STS_PROTECTION);
CONST(blk_status_t, BLK_STS_RESV_CONFLICT);
CONST(blk_status_t, BLK_STS_TARGET);
CONST(blk_status_t, BLK_STS_TRANSPORT);
CONST(blk_status_t, BLK_STS_ZONE_ACTIVE_RESOURCE);
CONST(blk_status_t, BLK_STS_ZONE_OPEN_RESOURCE);
CONST(unsigned long, EXT4_SUPER_MAGIC);
CONST(fmode_t, FMODE_WRITE);
CONST(int, GENHD_FL_HIDDEN);
CONST(gfp_t, GFP_KERNEL);
CONST(gfp_t, GFP_NOWAIT);
CONST(unsigned int, ITER_DEST);
CONST(unsigned int, ITER_SOURCE);
CONST(unsigned int, MINORBITS);
CONST(int, NUMA_NO_NODE);
CONST(blk_opf_t, REQ_ATOMIC);
CONST(blk_opf_t, REQ_DRV);
CONST(blk_opf_t, REQ_FAILFAST_DEV);
CONST(blk_opf_t, REQ_FUA);
CONST(blk_opf_t, REQ_INTEGRITY);
CONST(blk_opf_t, REQ_META);
CONST(blk_opf_t, REQ_NOMERGE);
CONST(blk_opf_t, REQ_NOUNMAP);
CONST(blk_opf_t, REQ_NOWAIT);
CONST(blk_opf_t, REQ_OP_MASK);
CONST(blk_opf_t, REQ_POLLED);
CONST(blk_opf_t, REQ_PREFLUSH);
CONST(blk_opf_t, REQ_PRIO);
CONST(blk_opf_t, REQ_RAHEAD);
CONST(req_flags_t, RQF_DONTPREP);
CONST(req_flags_t, RQF_IO_STAT);
CONST(u8, SKBFL_DONT_ORPHAN);
CONST(u8, SKBFL_ZEROCOPY_FRAG);
CONST(unsigned int, TASK_IDLE);
CONST(unsigned int, TASK_KILLABLE);
CONST(unsigned int, TASK_NORMAL);
CONST(unsigned long, XFS_SUPER_MAGIC);

/* For layout.rs. */
#define SIZE(name) const size_t EXT_CONST_sizeof_##name = sizeof(struct name)

SIZE(attribute_group);
SIZE(bio);
SIZE(bio_integrity_payload);
SIZE(blk_integrity);
SIZE(blk_mq_hw_ctx);
SIZE(blk_mq_tag_set);
SIZE(blk_plug);
SIZE(blk_zone);
SIZE(block_device);
SIZE(cdev);
SIZE(completion);
SIZE(delayed_work);
SIZE(device);
SIZE(device_attribute);
SIZE(file);
SIZE(gendisk);
SIZE(ida);
SIZE(inet_connection_sock);
SIZE(io_comp_batch);
SIZE(io_uring_cmd);
SIZE(iov_iter);
SIZE(kobject);
SIZE(msghdr);
SIZE(notifier_block);
SIZE(page_frag_cache);
SIZE(pr_held_reservation);
SIZE(pr_keys);
SIZE(queue_limits);
SIZE(ratelimit_state);
SIZE(request);
SIZE(request_queue);
SIZE(sock);
SIZE(socket);
SIZE(tcp_sock);
SIZE(ubuf_info);
SIZE(wait_queue_entry);
SIZE(wait_queue_head);

#ifdef CONFIG_NVMEOF_TLS
SIZE(tls_handshake_args);
#endif

#ifdef CONFIG_NVMEOF_AUTH
SIZE(nvme_auth_hmac_ctx);
SIZE(nvme_dhchap_key);
#endif

#ifdef CONFIG_NVMEOF_RDMA
SIZE(ib_cq);
SIZE(ib_mr);
SIZE(ib_qp);
SIZE(ib_rdma_wr);
SIZE(ib_reg_wr);
SIZE(ib_wc);
SIZE(irq_poll);
SIZE(rdma_cm_event);
SIZE(rdma_cm_id);
#endif
