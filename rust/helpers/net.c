// SPDX-License-Identifier: GPL-2.0

#include <linux/ipv6.h>
#include <linux/nsproxy.h>
#include <linux/page_frag_cache.h>
#include <net/busy_poll.h>
#include <net/ip.h>
#include <net/net_namespace.h>
#include <net/tcp.h>

struct net *ext_get_current_net(void)
{
	return get_net(current->nsproxy ? current->nsproxy->net_ns : &init_net);
}

struct net *ext_get_initial_net(void)
{
	return get_net(&init_net);
}

/* Tasks, open descriptors and bind mounts are active references. Sockets and get_net() are not. */
bool ext_net_is_active(struct net *net)
{
	return ns_ref_active_read(net);
}

void ext_put_net(struct net *net)
{
	put_net(net);
}

int ext_ifindex_by_name(struct net *net, const char *name)
{
	struct net_device *dev;

	guard(rcu)();
	dev = dev_get_by_name_rcu(net, name);
	return dev ? dev->ifindex : -ENODEV;
}

void ext_lock_sock(struct sock *sk)
{
	lock_sock(sk);
}

/* For memory that others may be using, which Rust's own copies must not be given. */
void ext_memcpy(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

void *ext_page_frag_alloc(struct page_frag_cache *cache, unsigned int size)
{
	return page_frag_alloc(cache, size, GFP_ATOMIC | __GFP_NOWARN);
}

bool ext_refcount_dec_and_test(refcount_t *count)
{
	return refcount_dec_and_test(count);
}

unsigned int ext_refcount_read(const refcount_t *count)
{
	return refcount_read(count);
}

bool ext_sendpages_ok(struct page *page, size_t len, size_t offset)
{
	return sendpages_ok(page, len + offset_in_page(offset), offset);
}

/* Piece 0 is the head and the rest are the fragments. The address is NULL past the last. */
struct kvec ext_skb_piece(const struct sk_buff *skb, unsigned int index)
{
	const skb_frag_t *frag;

	if (!index)
		return (struct kvec){ skb->data, skb_headlen(skb) };
	if (index > skb_shinfo(skb)->nr_frags || !skb_frags_readable(skb))
		return (struct kvec){};
	frag = &skb_shinfo(skb)->frags[index - 1];
	return (struct kvec){ skb_frag_address(frag), skb_frag_size(frag) };
}

/* What follows the pieces of @member in @skb, or NULL if ext_skb_piece() has missed any bytes. */
const struct sk_buff *ext_skb_next_member(const struct sk_buff *skb, const struct sk_buff *member)
{
	if (!skb_frags_readable(member))
		return NULL;
	if (member == skb)
		return skb_shinfo(skb)->frag_list;
	return skb_has_frag_list(member) ? NULL : member->next;
}

void ext_sk_busy_poll(struct sock *sk)
{
	if (sk_can_busy_loop(sk))
		sk_busy_loop(sk, true);
}

/*
 * For a socket that has been aborted. A packet counts in sk_wmem_alloc until
 * skb_orphan_partial(), as in netem, swaps that for a reference to the socket.
 */
bool ext_sk_has_packets_out(const struct sock *sk)
{
	return sk_wmem_alloc_get(sk) > 0 || refcount_read(&sk->sk_refcnt) > 1;
}

void ext_sock_prepare_for_reclaim(struct sock *sk)
{
	sk->sk_allocation = GFP_ATOMIC;
	sk->sk_use_task_frag = false;
	sk_set_memalloc(sk);
}

void ext_sock_set_tos(struct sock *sk, u8 tos)
{
	ip_sock_set_tos(sk, tos);
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6)
		inet6_sk(sk)->tclass = tos & ~INET_ECN_MASK;
#endif
}

/* Whether a ->sk_write_space() call means that sending can go on. */
bool ext_sock_take_write_space(struct sock *sk)
{
	if (!sk_stream_is_writeable(sk))
		return false;
	clear_bit(SOCK_NOSPACE, &sk->sk_socket->flags);
	return true;
}

int ext_tcp_create_unclassified(struct net *net, int family, struct socket **sock)
{
	int err = sock_create_kern(net, family, SOCK_STREAM, IPPROTO_TCP, sock);

	if (!err)
		sk_net_refcnt_upgrade((*sock)->sk);
	return err;
}

/* TCP_RTO_MAX_MS, which has no function. TCP gives up after 15 of them, hence the user timeout. */
void ext_tcp_set_rto_max(struct sock *sk, unsigned int msecs)
{
	WRITE_ONCE(inet_csk(sk)->icsk_rto_max,
		   msecs_to_jiffies(clamp(msecs, MSEC_PER_SEC, TCP_RTO_MAX_SEC * MSEC_PER_SEC)));
	tcp_sock_set_user_timeout(sk, TCP_RTO_MAX_SEC * 8 * MSEC_PER_SEC);
}

void ext_tcp_set_notsent_lowat(struct sock *sk, u32 bytes)
{
	WRITE_ONCE(tcp_sk(sk)->notsent_lowat, bytes);
}

/*
 * These sockets are locked under reclaim and never under a page fault, which is
 * the reverse of user sockets, so they need lock classes of their own.
 */
int ext_tcp_create(struct net *net, int family, struct socket **sock)
{
	static struct lock_class_key spin_key __maybe_unused, owner_key __maybe_unused;
	int err = ext_tcp_create_unclassified(net, family, sock);

	if (err)
		return err;
	sock_lock_init_class_and_name((*sock)->sk, "slock-nvmeof", &spin_key,
				      "sk_lock-nvmeof", &owner_key);
	return 0;
}
