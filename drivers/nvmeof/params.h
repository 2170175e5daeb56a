/* SPDX-License-Identifier: GPL-2.0 */
#ifndef NVMEOF_PARAMS_H
#define NVMEOF_PARAMS_H

unsigned int nvmeof_param_admin_timeout(void);
unsigned int nvmeof_param_bulk_backlog_us(void);
unsigned int nvmeof_param_io_timeout(void);
unsigned int nvmeof_param_iopolicy(void);
unsigned int nvmeof_param_max_retries(void);
unsigned int nvmeof_param_shutdown_timeout(void);
unsigned int nvmeof_param_softirq_budget(void);
unsigned int nvmeof_param_tls_handshake_timeout(void);
unsigned int nvmeof_param_wq_unbound(void);
unsigned int nvmeof_param_zero_copy_min(void);

#endif
