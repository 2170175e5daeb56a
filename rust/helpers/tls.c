// SPDX-License-Identifier: GPL-2.0

#include <linux/key.h>
#include <linux/net.h>
#include <linux/nvme-keyring.h>
#include <net/handshake.h>
#include <net/tls.h>

const char *ext_key_description(const struct key *key)
{
	return key->description ?: "";
}

void ext_key_get(struct key *key)
{
	key_get(key);
}

key_serial_t ext_key_serial(const struct key *key)
{
	return key_serial(key);
}

/*
 * sk_clear_memalloc() for a socket that others may still lock. Changing the static
 * key takes the CPU hotplug lock, which must not nest in a lock that I/O needs.
 */
void ext_sk_clear_memalloc_shared(struct sock *sk)
{
	lock_sock(sk);
	sock_reset_flag(sk, SOCK_MEMALLOC);
	sk->sk_allocation &= ~__GFP_MEMALLOC;
	sk_mem_reclaim(sk);
	release_sock(sk);
	static_branch_dec(&memalloc_socks_key);
}

int ext_sk_read_sock(struct sock *sk, read_descriptor_t *desc, sk_read_actor_t actor)
{
	return READ_ONCE(sk->sk_socket->ops)->read_sock(sk, desc, actor);
}

struct wait_queue_head *ext_sock_wait_queue(struct socket *sock)
{
	return &sock->wq.wait;
}

/* Whether kTLS protects both directions of a locked socket with TLS 1.3. */
bool ext_tls_is_active(const struct sock *sk)
{
	const struct tcp_ulp_ops *ulp = inet_csk(sk)->icsk_ulp_ops;
	const struct tls_context *ctx;

	if (!ulp || strcmp(ulp->name, "tls"))
		return false;
	ctx = tls_get_ctx(sk);
	return ctx->tx_conf != TLS_BASE && ctx->rx_conf != TLS_BASE &&
	       ctx->prot_info.version == TLS_1_3_VERSION;
}

/*
 * From here on these locks are taken under reclaim and never under a page fault.
 * Until here tlshd did the reverse, so unlike ext_tcp_create() this has to change
 * a live socket, and leaves the locks themselves alone.
 */
void ext_tls_reclassify(struct sock *sk)
{
	static struct lock_class_key owner_key __maybe_unused, tx_key __maybe_unused;

	sk_owner_set(sk, THIS_MODULE);
	lockdep_init_map(&sk->sk_lock.dep_map, "sk_lock-nvmeof-tls", &owner_key, 0);
	lockdep_set_class_and_name(&tls_get_ctx(sk)->tx_lock, &tx_key, "tx_lock-nvmeof");
}

int ext_tls_recv_record(struct socket *sock, u8 *buffer, size_t len, u8 *type)
{
	union {
		struct cmsghdr header;
		u8 bytes[CMSG_SPACE(sizeof(*type))];
	} control = {};
	struct msghdr msg = { .msg_control = &control, .msg_controllen = sizeof(control) };
	struct kvec vec = { buffer, len };
	int ret = kernel_recvmsg(sock, &msg, &vec, 1, len, MSG_DONTWAIT);

	*type = tls_get_record_type(sock->sk, &control.header);
	return ret;
}
