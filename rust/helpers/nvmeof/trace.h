/* SPDX-License-Identifier: GPL-2.0 */
/* Trace events. rust/kernel_ext/nvme/trace.rs has a safe function for each. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM nvmeof

#if !defined(NVMEOF_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define NVMEOF_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(nvmeof_submit,
	TP_PROTO(u32 ctrl, u16 queue, int tag, u8 opcode, u32 nsid, u32 cdw10, u32 cdw11,
		 u32 cdw12, u32 bytes),
	TP_ARGS(ctrl, queue, tag, opcode, nsid, cdw10, cdw11, cdw12, bytes),
	TP_STRUCT__entry(
		__field(u32, ctrl)
		__field(u16, queue)
		__field(u8, opcode)
		__field(int, tag)
		__field(u32, nsid)
		__field(u32, cdw10)
		__field(u32, cdw11)
		__field(u32, cdw12)
		__field(u32, bytes)
	),
	TP_fast_assign(
		__entry->ctrl = ctrl;
		__entry->queue = queue;
		__entry->opcode = opcode;
		__entry->tag = tag;
		__entry->nsid = nsid;
		__entry->cdw10 = cdw10;
		__entry->cdw11 = cdw11;
		__entry->cdw12 = cdw12;
		__entry->bytes = bytes;
	),
	TP_printk("nvme%u queue=%u tag=%d opcode=0x%02x nsid=%u cdw10=0x%x cdw11=0x%x cdw12=0x%x bytes=%u",
		  __entry->ctrl, __entry->queue, __entry->tag, __entry->opcode, __entry->nsid,
		  __entry->cdw10, __entry->cdw11, __entry->cdw12, __entry->bytes)
);

TRACE_EVENT(nvmeof_complete,
	TP_PROTO(u32 ctrl, u16 queue, int tag, const char *outcome, u16 status, u64 latency_ns),
	TP_ARGS(ctrl, queue, tag, outcome, status, latency_ns),
	TP_STRUCT__entry(
		__field(u32, ctrl)
		__field(u16, queue)
		__field(u16, status)
		__field(int, tag)
		__string(outcome, outcome)
		__field(u64, latency_ns)
	),
	TP_fast_assign(
		__entry->ctrl = ctrl;
		__entry->queue = queue;
		__entry->status = status;
		__entry->tag = tag;
		__assign_str(outcome);
		__entry->latency_ns = latency_ns;
	),
	TP_printk("nvme%u queue=%u tag=%d outcome=%s status=0x%x latency_ns=%llu",
		  __entry->ctrl, __entry->queue, __entry->tag, __get_str(outcome),
		  __entry->status, __entry->latency_ns)
);

TRACE_EVENT(nvmeof_failover,
	TP_PROTO(u32 ctrl, const char *path, const char *op, u64 sector, u32 bytes, bool fenced),
	TP_ARGS(ctrl, path, op, sector, bytes, fenced),
	TP_STRUCT__entry(
		__field(u32, ctrl)
		__string(path, path)
		__string(op, op)
		__field(u32, bytes)
		__field(u64, sector)
		__field(bool, fenced)
	),
	TP_fast_assign(
		__entry->ctrl = ctrl;
		__assign_str(path);
		__assign_str(op);
		__entry->bytes = bytes;
		__entry->sector = sector;
		__entry->fenced = fenced;
	),
	TP_printk("nvme%u path=%s op=%s sector=%llu bytes=%u fenced=%d",
		  __entry->ctrl, __get_str(path), __get_str(op), __entry->sector, __entry->bytes,
		  __entry->fenced)
);

TRACE_EVENT(nvmeof_state,
	TP_PROTO(u32 ctrl, const char *from, const char *to, const char *last_error),
	TP_ARGS(ctrl, from, to, last_error),
	TP_STRUCT__entry(
		__field(u32, ctrl)
		__string(from, from)
		__string(to, to)
		__string(last_error, last_error)
	),
	TP_fast_assign(
		__entry->ctrl = ctrl;
		__assign_str(from);
		__assign_str(to);
		__assign_str(last_error);
	),
	TP_printk("nvme%u from=%s to=%s last_error=%s",
		  __entry->ctrl, __get_str(from), __get_str(to), __get_str(last_error))
);

TRACE_EVENT(nvmeof_ana_state,
	TP_PROTO(u32 ctrl, const char *path, u32 group, const char *state),
	TP_ARGS(ctrl, path, group, state),
	TP_STRUCT__entry(
		__field(u32, ctrl)
		__string(path, path)
		__field(u32, group)
		__string(state, state)
	),
	TP_fast_assign(
		__entry->ctrl = ctrl;
		__assign_str(path);
		__entry->group = group;
		__assign_str(state);
	),
	TP_printk("nvme%u path=%s group=%u state=%s",
		  __entry->ctrl, __get_str(path), __entry->group, __get_str(state))
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
