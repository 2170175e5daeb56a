// SPDX-License-Identifier: GPL-2.0

#include <linux/blk-mq.h>
#include <linux/compat.h>
#include <linux/completion.h>
#include <linux/io_uring/cmd.h>
#include <linux/sed-opal.h>
#include <linux/uio.h>

bool ext_in_compat_syscall(void)
{
	return in_compat_syscall();
}

size_t ext_iov_iter_count(const struct iov_iter *iter)
{
	return iov_iter_count(iter);
}

int ext_iov_iter_npages(const struct iov_iter *iter)
{
	return iov_iter_npages(iter, INT_MAX);
}

size_t ext_copy_from_iter(void *to, size_t bytes, struct iov_iter *iter)
{
	return copy_from_iter(to, bytes, iter);
}

size_t ext_copy_to_iter(const void *from, size_t bytes, struct iov_iter *iter)
{
	return copy_to_iter(from, bytes, iter);
}

void ext_init_completion(struct completion *completion)
{
	init_completion(completion);
}

/* Rust cannot give a callback that returns a C enum the type that kCFI expects. */
struct ext_rq_waiter {
	void (*ended)(struct ext_rq_waiter *waiter);
};

static enum rq_end_io_ret ext_rq_end_io(struct request *rq, blk_status_t status,
					const struct io_comp_batch *batch)
{
	struct ext_rq_waiter *waiter = rq->end_io_data;

	if (waiter)
		waiter->ended(waiter);
	return RQ_END_IO_FREE;
}

void ext_blk_execute_rq_nowait(struct request *rq, struct ext_rq_waiter *waiter)
{
	rq->end_io = ext_rq_end_io;
	rq->end_io_data = waiter;
	blk_execute_rq_nowait(rq, false);
}

struct ext_uring_pending {
	void *data;
	int (*finish)(void *data, u64 *result);
	bool (*poll)(void *data);
};

/* What a queued io_uring command keeps in its private bytes. */
struct ext_uring_state {
	struct ext_uring_pending pending;
	bool polled;
	bool ended;
};

void ext_uring_cmd_set_pending(struct io_uring_cmd *cmd, const struct ext_uring_pending *pending,
			       bool polled)
{
	struct ext_uring_state *state = io_uring_cmd_to_pdu(cmd, struct ext_uring_state);

	state->pending = *pending;
	state->polled = polled;
	state->ended = false;
}

void ext_uring_cmd_done(struct io_uring_cmd *cmd, int status, u64 result, unsigned int flags)
{
	io_uring_cmd_done32(cmd, status, result, flags);
}

static void ext_uring_finish(struct io_uring_cmd *cmd, unsigned int issue_flags)
{
	struct ext_uring_state *state = io_uring_cmd_to_pdu(cmd, struct ext_uring_state);
	u64 result = 0;
	int status = state->pending.finish(state->pending.data, &result);

	io_uring_cmd_done32(cmd, status, result, issue_flags);
}

static void ext_uring_task_work(struct io_tw_req req, io_tw_token_t token)
{
	ext_uring_finish(io_uring_cmd_from_tw(req), IO_URING_CMD_TASK_WORK_ISSUE_FLAGS);
}

/*
 * A polled command is left to the task that polls. On exec, and as its SQPOLL thread exits, a ring
 * is polled until it is empty by the very task that would have to run the task work.
 */
void ext_uring_cmd_finish_in_task(struct io_uring_cmd *cmd)
{
	struct ext_uring_state *state = io_uring_cmd_to_pdu(cmd, struct ext_uring_state);

	if (state->polled)
		/* Pairs with the acquire in ext_uring_cmd_iopoll(). */
		smp_store_release(&state->ended, true);
	else
		io_uring_cmd_do_in_task_lazy(cmd, ext_uring_task_work);
}

int ext_uring_cmd_iopoll(struct io_uring_cmd *cmd, struct io_comp_batch *batch, unsigned int flags)
{
	struct ext_uring_state *state = io_uring_cmd_to_pdu(cmd, struct ext_uring_state);
	bool found = !READ_ONCE(state->ended) && state->pending.poll(state->pending.data);

	/* Pairs with the release in ext_uring_cmd_finish_in_task(). */
	if (!smp_load_acquire(&state->ended))
		return found;
	/* The ring is locked, and does not poll a command that is done. */
	ext_uring_finish(cmd, 0);
	return 1;
}

const void *ext_uring_cmd_payload(struct io_uring_cmd *cmd)
{
	return cmd->sqe->cmd;
}

int ext_uring_cmd_import_fixed(struct io_uring_cmd *cmd, u64 address, u32 length, bool vectored,
			       int direction, struct iov_iter *iter, unsigned int flags)
{
	if (vectored)
		return io_uring_cmd_import_fixed_vec(cmd, u64_to_user_ptr(address), length,
						     direction, iter, flags);
	return io_uring_cmd_import_fixed(address, length, direction, iter, cmd, flags);
}

bool ext_is_sed_ioctl(unsigned int command)
{
	return is_sed_ioctl(command);
}

struct opal_dev *ext_init_opal_dev(void *data, sec_send_recv *send_recv)
{
	return init_opal_dev(data, send_recv);
}

int ext_sed_ioctl(struct opal_dev *dev, unsigned int command, unsigned long argument)
{
	return sed_ioctl(dev, command, (void __user *)argument);
}

void ext_free_opal_dev(struct opal_dev *dev)
{
	free_opal_dev(dev);
}
