// SPDX-License-Identifier: GPL-2.0

#include <linux/ipv6.h>
#include <linux/nsproxy.h>
#include <linux/page_frag_cache.h>
#include <net/busy_poll.h>
#include <net/ip.h>
#include <net/net_namespace.h>
#include <net/rps.h>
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

/* Takes the socket's spinlock in softirq, and tells whether no task has the socket locked. */
bool ext_bh_lock_sock(struct sock *sk)
{
	bh_lock_sock(sk);
	return !sock_owned_by_user_nocheck(sk);
}

void ext_bh_unlock_sock(struct sock *sk)
{
	bh_unlock_sock(sk);
}

bool ext_sock_owned_by_user(const struct sock *sk)
{
	return sock_owned_by_user_nocheck(sk);
}

void ext_sk_flush_backlog(struct sock *sk)
{
	sk_flush_backlog(sk);
}

void ext_sock_rps_record_flow(const struct sock *sk)
{
	sock_rps_record_flow(sk);
}

int ext_sk_incoming_cpu(const struct sock *sk)
{
	return READ_ONCE(sk->sk_incoming_cpu);
}

/* The first packet that has unread bytes or a FIN, and where those start. Frees those before it. */
struct sk_buff *ext_tcp_peek(struct sock *sk, u32 *offset)
{
	return tcp_recv_skb(sk, tcp_sk(sk)->copied_seq, offset);
}

/* Whether no bytes follow those of @skb in the receive queue. */
bool ext_tcp_is_last(const struct sock *sk, const struct sk_buff *skb)
{
	return skb_queue_is_last(&sk->sk_receive_queue, skb);
}

/* Unlike tcp_read_done(), this sends no ACK. The next ext_tcp_peek() frees the packet. */
void ext_tcp_mark_read(struct sock *sk, u32 bytes)
{
	WRITE_ONCE(tcp_sk(sk)->copied_seq, tcp_sk(sk)->copied_seq + bytes);
}

/*
 * __tcp_ack_snd_check() leaves the ACK to the reader only if a packet has shrunk
 * the window. None does while rcv_ssthresh is the limit, and tcp_grow_window()
 * raises that only to the space that is left beside a packet.
 */
void ext_tcp_offer_free_space(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	int space = min_t(int, tp->window_clamp, tcp_space(sk));

	if (space > (int)tp->rcv_ssthresh && !tcp_under_memory_pressure(sk))
		tp->rcv_ssthresh = space;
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

/* Whether packets can hold references to the pages of all vectors. Those without are skipped. */
bool ext_bvecs_sendpages_ok(const struct bio_vec *bv, size_t count)
{
	for (; count; bv++, count--) {
		if (bv->bv_page && !sendpages_ok(bv->bv_page, bv->bv_len +
						 offset_in_page(bv->bv_offset), bv->bv_offset))
			return false;
	}
	return true;
}

/*
 * The ->sg_from_iter() for vectors that have passed ext_bvecs_sendpages_ok().
 * Without one, TCP calls iov_iter_get_pages2() for each, at eight times the cost.
 */
int ext_sg_from_bvecs(struct sk_buff *skb, struct iov_iter *from, size_t length)
{
	struct skb_shared_info *shinfo = skb_shinfo(skb);
	size_t skip = from->iov_offset, wanted = min(length, from->count), left = wanted;
	const struct bio_vec *bv = from->bvec;
	unsigned int frags = shinfo->nr_frags;

	if (!skb_frags_readable(skb))
		return -EFAULT;
	while (left) {
		size_t start = bv->bv_offset + skip;
		struct page *page = bv->bv_page + start / PAGE_SIZE;
		struct page *head = compound_head(page);
		size_t offset = offset_in_page(start), in_folio = (page - head) * PAGE_SIZE + offset;
		size_t size = min3(left, bv->bv_len - skip, page_size(head) - in_folio);
		skb_frag_t *last = frags ? &shinfo->frags[frags - 1] : NULL;

		if (last && in_folio &&
		    skb_frag_phys(last) + skb_frag_size(last) == page_to_phys(page) + offset) {
			skb_frag_size_add(last, size);
		} else if (frags < MAX_SKB_FRAGS) {
			page_ref_inc(head);
			/* Not from @head: a fragment's offset cannot span a 16 GiB folio. */
			__skb_fill_page_desc_noacc(shinfo, frags++, page, offset, size);
		} else {
			break;
		}
		skb->truesize += PAGE_ALIGN(offset + size);
		left -= size;
		skip += size;
		if (skip == bv->bv_len) {
			bv++;
			skip = 0;
		}
	}
	shinfo->nr_frags = frags;
	skb->len += wanted - left;
	skb->data_len += wanted - left;
	from->count -= wanted - left;
	from->nr_segs -= bv - from->bvec;
	from->bvec = bv;
	from->iov_offset = skip;
	return left ? -EMSGSIZE : 0;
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

/*
 * What follows the pieces of @member, which end @offset bytes into @skb. NULL at
 * the end, and if ext_skb_piece() has missed any bytes.
 */
const struct sk_buff *ext_skb_next_member(const struct sk_buff *skb, const struct sk_buff *member,
					  unsigned int offset)
{
	if (!skb_frags_readable(member))
		return NULL;
	if (skb_has_frag_list(member))
		return skb_shinfo(member)->frag_list;
	if (member != skb && member->next)
		return member->next;
	/* A list has ended. It may be nested, and nothing points back to its owner. */
	do {
		offset -= skb_pagelen(skb);
		for (skb = skb_shinfo(skb)->frag_list; skb && offset >= skb->len; skb = skb->next)
			offset -= skb->len;
	} while (skb && (offset || !skb_pagelen(skb)));
	return skb;
}

#ifdef CONFIG_NVMEOF_KUNIT_TEST
/* A packet of @len bytes of its own, followed by those of @first and the packets after that. */
struct sk_buff *ext_test_skb(const u8 *bytes, unsigned int len, struct sk_buff *first)
{
	struct sk_buff *member, *skb = alloc_skb(len, GFP_KERNEL | __GFP_NOFAIL);

	skb_put_data(skb, bytes, len);
	skb_shinfo(skb)->frag_list = first;
	skb_walk_frags(skb, member) {
		skb->len += member->len;
		skb->data_len += member->len;
	}
	return skb;
}

void ext_test_skb_link(struct sk_buff *skb, struct sk_buff *next)
{
	skb->next = next;
}

void ext_test_skb_free(struct sk_buff *skb)
{
	kfree_skb(skb);
}
#endif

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

/* Otherwise tcp_check_urg() may take a byte out of the stream. */
void ext_sock_keep_urgent_inline(struct sock *sk)
{
	sock_set_flag(sk, SOCK_URGINLINE);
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

void ext_sk_pacing_shift_update(struct sock *sk, u8 shift)
{
	sk_pacing_shift_update(sk, shift);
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

bool ext_sockaddr_lacks_scope(const struct __kernel_sockaddr_storage *address)
{
	const struct sockaddr_in6 *in6 = (const struct sockaddr_in6 *)address;

	return address->ss_family == AF_INET6 && !in6->sin6_scope_id &&
	       (in6->sin6_addr.s6_addr16[0] & htons(0xffc0)) == htons(0xfe80);
}
