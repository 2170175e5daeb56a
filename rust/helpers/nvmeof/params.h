/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_PARAMS_H
#define NVMEOF_PARAMS_H

/* Makes a parameter of another module a second name for ours that is spelled the same. */
extern const struct kernel_param_ops nvmeof_forwarded_param_ops;

int nvmeof_params_follow_core(void);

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
