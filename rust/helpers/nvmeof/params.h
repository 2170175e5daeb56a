/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_PARAMS_H
#define NVMEOF_PARAMS_H

/* Makes a parameter of another module a second name for ours that is spelled the same. */
extern const struct kernel_param_ops nvmeof_forwarded_param_ops;

int nvmeof_params_follow_core(void);

enum nvmeof_param_sizes { NVMEOF_PARAM_TEXT_SIZE = 32 };

/* Defined by check_text_parameters! in Rust. */
bool nvmeof_text_param_is_valid(const char *name, const char *text);

/* Each fills NVMEOF_PARAM_TEXT_SIZE bytes. */
void nvmeof_param_delayed_removal_secs(u8 *text);
void nvmeof_param_fence_margin_ms(u8 *text);
void nvmeof_param_fencing(u8 *text);
void nvmeof_param_inaccessible_tmo(u8 *text);
void nvmeof_param_io_deadline(u8 *text);

unsigned int nvmeof_param_admin_timeout(void);
unsigned int nvmeof_param_bulk_backlog_us(void);
unsigned int nvmeof_param_fence_probes(void);
unsigned int nvmeof_param_gather_us(void);
unsigned int nvmeof_param_io_timeout(void);
unsigned int nvmeof_param_iopolicy(void);
unsigned int nvmeof_param_max_retries(void);
unsigned int nvmeof_param_netns_fallback(void);
unsigned int nvmeof_param_shutdown_timeout(void);
unsigned int nvmeof_param_so_priority(void);
unsigned int nvmeof_param_softirq_budget(void);
unsigned int nvmeof_param_tls_handshake_timeout(void);
unsigned int nvmeof_param_wq_unbound(void);
unsigned int nvmeof_param_zero_copy_min(void);

#endif
