// SPDX-License-Identifier: GPL-2.0

//! Stops the build if bindgen has laid out a structure that we use differently from the C compiler.
//!
//! The checks that bindgen can generate cover every type that it sees, and fail for harmless ones.

macro_rules! same_size {
    ($($name:ident == $size:ident,)*) => {$(
        const _: () = assert!(size_of::<super::$name>() == super::$size);
    )*};
}

same_size! {
    attribute_group == sizeof_attribute_group,
    bio == sizeof_bio,
    bio_integrity_payload == sizeof_bio_integrity_payload,
    blk_integrity == sizeof_blk_integrity,
    blk_mq_hw_ctx == sizeof_blk_mq_hw_ctx,
    blk_mq_tag_set == sizeof_blk_mq_tag_set,
    blk_plug == sizeof_blk_plug,
    blk_zone == sizeof_blk_zone,
    block_device == sizeof_block_device,
    cdev == sizeof_cdev,
    completion == sizeof_completion,
    delayed_work == sizeof_delayed_work,
    device == sizeof_device,
    device_attribute == sizeof_device_attribute,
    file == sizeof_file,
    gendisk == sizeof_gendisk,
    ida == sizeof_ida,
    inet_connection_sock == sizeof_inet_connection_sock,
    io_comp_batch == sizeof_io_comp_batch,
    io_uring_cmd == sizeof_io_uring_cmd,
    iov_iter == sizeof_iov_iter,
    kobject == sizeof_kobject,
    msghdr == sizeof_msghdr,
    notifier_block == sizeof_notifier_block,
    page_frag_cache == sizeof_page_frag_cache,
    pr_held_reservation == sizeof_pr_held_reservation,
    pr_keys == sizeof_pr_keys,
    queue_limits == sizeof_queue_limits,
    ratelimit_state == sizeof_ratelimit_state,
    request == sizeof_request,
    request_queue == sizeof_request_queue,
    sock == sizeof_sock,
    socket == sizeof_socket,
    tcp_sock == sizeof_tcp_sock,
    ubuf_info == sizeof_ubuf_info,
    wait_queue_entry == sizeof_wait_queue_entry,
    wait_queue_head == sizeof_wait_queue_head,
}

#[cfg(CONFIG_NVMEOF_TLS)]
same_size! {
    tls_handshake_args == sizeof_tls_handshake_args,
}

#[cfg(CONFIG_NVMEOF_AUTH)]
same_size! {
    nvme_auth_hmac_ctx == sizeof_nvme_auth_hmac_ctx,
    nvme_dhchap_key == sizeof_nvme_dhchap_key,
}

#[cfg(CONFIG_NVMEOF_RDMA)]
same_size! {
    ib_cq == sizeof_ib_cq,
    ib_mr == sizeof_ib_mr,
    ib_qp == sizeof_ib_qp,
    ib_rdma_wr == sizeof_ib_rdma_wr,
    ib_reg_wr == sizeof_ib_reg_wr,
    ib_wc == sizeof_ib_wc,
    irq_poll == sizeof_irq_poll,
    rdma_cm_event == sizeof_rdma_cm_event,
    rdma_cm_id == sizeof_rdma_cm_id,
}
