// SPDX-License-Identifier: GPL-2.0

#include <linux/blk-mq.h>
#include <linux/dim.h>
#include <linux/irq_poll.h>
#include <linux/scatterlist.h>
#include <linux/vmalloc.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

unsigned int ext_blk_rq_nr_phys_segments(struct request *rq)
{
	return blk_rq_nr_phys_segments(rq);
}

int ext_blk_rq_map_sg(struct request *rq, struct scatterlist *list)
{
	return blk_rq_map_sg(rq, list);
}

unsigned int ext_blk_rq_offset(struct request *rq)
{
	return req_bvec(rq).bv_offset;
}

/* Makes @entry a list of all the data of @rq, if that is one vector. */
bool ext_blk_rq_map_one(struct request *rq, struct scatterlist *entry)
{
	struct bio_vec vector = req_bvec(rq);

	if (vector.bv_len != blk_rq_bytes(rq))
		return false;
	memset(entry, 0, sizeof(*entry));
	sg_init_marker(entry, 1);
	sg_set_page(entry, vector.bv_page + vector.bv_offset / PAGE_SIZE, vector.bv_len,
		    offset_in_page(vector.bv_offset));
	return true;
}

struct ib_pd *ext_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

/* Returns whether completions may have come before the queue was armed. */
bool ext_ib_arm_cq(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0;
}

static void schedule_poller(struct ib_cq *cq, void *poller)
{
	irq_poll_sched(poller);
}

/*
 * Only ib_alloc_cq() sets up adaptive moderation. It also installs the core's handler, which has
 * not run yet, as no queue pair reports to the queue.
 */
struct ib_cq *ext_ib_alloc_cq(struct ib_device *device, struct irq_poll *poller,
			      unsigned int entries, unsigned int vector, bool polled)
{
	struct ib_cq *cq = ib_alloc_cq(device, poller, entries,
				       vector % max(device->num_comp_vectors, 1),
				       polled ? IB_POLL_DIRECT : IB_POLL_SOFTIRQ);

	if (!IS_ERR(cq))
		cq->comp_handler = schedule_poller;
	return cq;
}

void ext_rdma_dim(struct ib_cq *cq, unsigned int completions)
{
	if (cq->dim)
		rdma_dim(cq->dim, completions);
}

void ext_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

void ext_ib_dereg_mr(struct ib_mr *mr)
{
	ib_dereg_mr(mr);
}

void ext_ib_destroy_qp(struct ib_qp *qp)
{
	ib_destroy_qp(qp);
}

const struct ib_device_attr *ext_ib_device_attrs(struct ib_device *device)
{
	return &device->attrs;
}

bool ext_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

/* Returns the number of DMA segments, or an errno. */
int ext_ib_dma_map_sg(struct ib_device *device, struct scatterlist *list, unsigned int count,
		      enum dma_data_direction direction)
{
	struct sg_table table = { .sgl = list, .orig_nents = count };

	return ib_dma_map_sgtable_attrs(device, &table, direction, DMA_ATTR_NO_WARN) ?: table.nents;
}

int ext_ib_dma_map_single(struct ib_device *device, void *buffer, size_t size,
			  enum dma_data_direction direction, u64 *address)
{
	*address = ib_dma_map_single(device, buffer, size, direction);
	return ib_dma_mapping_error(device, *address);
}

bool ext_ib_dma_pci_p2p_dma_supported(struct ib_device *device)
{
	return ib_dma_pci_p2p_dma_supported(device);
}

void ext_ib_dma_sync_single_for_cpu(struct ib_device *device, u64 address, size_t size,
				    enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, address, size, direction);
}

void ext_ib_dma_sync_single_for_device(struct ib_device *device, u64 address, size_t size,
				       enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, address, size, direction);
}

void ext_ib_dma_unmap_sg(struct ib_device *device, struct scatterlist *list, unsigned int count,
			 enum dma_data_direction direction)
{
	ib_dma_unmap_sg(device, list, count, direction);
}

void ext_ib_dma_unmap_single(struct ib_device *device, u64 address, size_t size,
			     enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, address, size, direction);
}

enum rdma_driver_id ext_ib_driver_id(struct ib_device *device)
{
	return device->ops.driver_id;
}

size_t ext_ib_max_mapping_size(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

void ext_ib_next_key(struct ib_mr *mr)
{
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
}

int ext_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *completions)
{
	return ib_poll_cq(cq, count, completions);
}

int ext_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *chain)
{
	return ib_post_recv(qp, chain, NULL);
}

int ext_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *chain)
{
	return ib_post_send(qp, chain, NULL);
}

void ext_ib_stop_qp(struct ib_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };

	ib_modify_qp(qp, &attr, IB_QP_STATE);
}

int ext_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

void ext_local_bh_disable(void)
{
	local_bh_disable();
}

void ext_local_bh_enable(void)
{
	local_bh_enable();
}

struct rdma_cm_id *ext_rdma_create_id(struct net *net, rdma_cm_event_handler handler,
				      void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

/* Sets @entry to kmalloc memory, or to vmalloc memory within one page, and returns the next entry. */
struct scatterlist *ext_sg_set_bytes(struct scatterlist *entry, const void *start,
				     unsigned int length)
{
	struct page *page = is_vmalloc_addr(start) ? vmalloc_to_page(start) : virt_to_page(start);

	sg_set_page(entry, page, length, offset_in_page(start));
	return sg_next(entry);
}

/* Copies the DMA segment of @entry to @sge, and returns the next entry. */
struct scatterlist *ext_sg_to_sge(struct scatterlist *entry, struct ib_sge *sge)
{
	sge->addr = sg_dma_address(entry);
	sge->length = sg_dma_len(entry);
	return sg_next(entry);
}
