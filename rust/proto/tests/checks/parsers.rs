// SPDX-License-Identifier: GPL-2.0

//! What each parser promises about any input, for the property tests and the fuzzer alike.
//!
//! Each check panics on a broken promise, and returns whether the parser accepted the input.

use nvmeof_proto::{
    ana::*,
    auth::{
        Demand,
        Group,
        Purpose,
        Transaction, //
    },
    command::*,
    effects::*,
    event::*,
    identify::*,
    ioctl::*,
    options::*,
    registers::*,
    reservation::{
        Report,
        ReportForm, //
    },
    status::*,
    tcp::pdu::*,
    text::*,
    value,
    zoned::{
        ZoneDescriptor,
        Zones, //
    },
};
use std::fmt::Display;
use zerocopy::{
    FromBytes,
    FromZeros,
    IntoBytes, //
};

const REQUEST: &[u8] = b"transport=tcp,traddr=::1,nqn=nqn.test,";

/// Edits `bytes`, which start out valid so that most inputs get past the first check.
///
/// Each edit is three bytes: a little-endian position and the new value.
fn edit(bytes: &mut [u8], edits: &[u8]) {
    for edit in edits.chunks_exact(3) {
        bytes[usize::from(u16::from_le_bytes([edit[0], edit[1]])) % bytes.len()] = edit[2];
    }
}

/// Removes a value from the front of `input`, which goes on with zeros.
fn take<T: FromBytes + IntoBytes>(input: &mut &[u8]) -> T {
    let mut value = T::new_zeroed();
    let (front, rest) = input.split_at(size_of::<T>().min(input.len()));
    value.as_mut_bytes()[..front.len()].copy_from_slice(front);
    *input = rest;
    value
}

fn assert_one_line(text: impl Display) {
    let text = text.to_string();
    assert!(!text.chars().any(char::is_control), "{text:?}");
}

fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(assert_one_line).ok()
}

fn parse_options(parts: &[&[u8]]) -> Result<ConnectOptions, OptionError> {
    ConnectOptions::parse(&parts.concat(), &Host::from_id(Uuid([1; 16])))
}

pub(crate) fn options(input: &[u8]) -> bool {
    accepted(parse_options(&[input]));
    let Some(options) = accepted(parse_options(&[REQUEST, input])) else {
        return false;
    };
    assert!((16..=1024).contains(&options.queue_size) && options.reconnect_delay > 0);
    assert!(options.keep_alive_tmo.checked_mul(1000).is_some());
    assert!(options.discovery || options.keep_alive_tmo > 0);
    assert_eq!(options.discovery, options.nr_io_queues == 0);
    assert!(options.duplicates(&options));
    let texts = [
        options.nqn.as_bytes(),
        options.host.nqn.as_bytes(),
        options.traddr.as_bytes(),
        options.trsvcid.as_bytes(),
    ];
    for text in texts {
        assert!(!text.is_empty() && !text.contains(&b','));
        assert_one_line(Escaped(text));
    }
    let id = options.host.id;
    assert_eq!(Uuid::parse(id.to_string().as_bytes()), Some(id));
    if options.transport == Transport::Rdma {
        assert!(!options.security.mentions_tls() && options.digests == Digests::NONE);
    }
    true
}

pub(crate) fn authentication(mut input: &[u8]) -> bool {
    let [purpose, group, cut]: [u8; 3] = take(&mut input);
    let purposes = [Purpose::Authenticate, Purpose::GenerateKey];
    let purpose = purposes[usize::from(purpose % 2)];
    let group = purpose.groups()[usize::from(group) % purpose.groups().len()];
    let transaction = Transaction { id: 7, purpose };
    let [low, high] = group.size().to_le_bytes();

    let mut challenge = vec![1, 1, 0, 0, 7, 0, 32, 0, 1, group as u8, low, high];
    challenge.resize(1200 - usize::from(cut), 0x55);
    let mut verdict = vec![1, 3, 0, 0, 7, 0, 32, 0, 1];
    verdict.resize(usize::from(cut).max(9), 0);
    edit(&mut challenge[..56], input);
    edit(&mut verdict[..9], input.get(..3).unwrap_or_default());
    accepted(transaction.challenge(input));
    let Some(challenge) = accepted(transaction.challenge(&challenge)) else {
        return false;
    };
    let (size, public) = (usize::from(challenge.hash.size()), challenge.public);
    assert!(purpose.hashes().contains(&challenge.hash) && challenge.value.len() == size);
    assert!(purpose.groups().contains(&challenge.group));
    assert!(public.len() <= challenge.group.size().into());
    assert_eq!(public.is_empty(), challenge.group == Group::Null);
    for message in [&verdict, input] {
        let proof = accepted(transaction.verdict(message, challenge.hash, Demand::Proof(1)));
        assert!(proof.is_none_or(|proof| proof.is_some_and(|proof| proof.len() == size)));
    }
    true
}

pub(crate) fn sysfs_value(input: &[u8]) -> bool {
    assert_one_line(Escaped(input));
    let text = String::from_utf8_lossy(value::trim(input));
    let expected = text.parse::<i64>().ok().and_then(|n| u32::try_from(n).ok());
    let number = accepted(value::unsigned(input));
    assert_eq!(number, expected);
    match accepted(value::unsigned_or_off(input)) {
        Some(None) => assert!(text.starts_with('-') || text.eq_ignore_ascii_case("off")),
        limit => assert_eq!(limit.flatten(), number),
    }
    if let (Some(on), Some(number)) = (accepted(value::boolean(input)), number) {
        assert_eq!(u32::from(on), number);
    }
    number.is_some()
}

pub(crate) fn controller(mut input: &[u8]) -> bool {
    let capabilities = Capabilities(take(&mut input));
    let extra: [&[u8]; 4] = [b"", b"", b"discovery", b"transport=rdma"];
    let options = parse_options(&[REQUEST, extra[usize::from(take::<u8>(&mut input) % 4)]]);

    let mut nvm = IdentifyControllerNvm::new_zeroed();
    edit(&mut nvm.as_mut_bytes()[..16], input);
    let limits = NvmLimits::parse(&nvm, capabilities);
    assert!(Command::deallocate(1, limits.discard_ranges.into()).is_some());
    assert!(limits.discard_range_blocks > 0 && limits.discard_blocks > 0);
    assert!(limits.write_zeroes_bytes.is_none_or(|bytes| bytes >= 8192));

    let mut raw = IdentifyController::new_zeroed();
    raw.cmic = IdentifyController::CMIC_ANA;
    for field in [
        &mut raw.ioccsz,
        &mut raw.iorcsz,
        &mut raw.sgls,
        &mut raw.anagrpmax,
        &mut raw.nanagrpid,
    ] {
        field.set(5);
    }
    raw.kas.set(1);
    edit(&mut raw.as_mut_bytes()[..2048], input);
    let Some(info) = accepted(ControllerInfo::parse(
        &raw,
        0,
        capabilities,
        &options.unwrap(),
    )) else {
        return false;
    };
    assert!(info.max_transfer.is_power_of_two());
    assert!((8192..=MAX_TRANSFER).contains(&info.max_transfer));
    assert!(info.in_capsule_size <= info.max_transfer);
    assert!((1..=65536).contains(&info.max_queue_depth));
    assert!(info.is_discovery || info.keep_alive_granularity_ms > 0);
    assert_one_line(format!(
        "{}{}{}{}",
        info.serial, info.model, info.firmware, info.subsystem
    ));
    assert_one_line(NamespaceIds::default().wwid(&info, 1));
    if let Some(ana) = info.ana {
        assert!(ana.log_size() % 4 == 0 && (48..=MAX_LOG_SIZE).contains(&ana.log_size()));
    }
    true
}

pub(crate) fn namespace(mut input: &[u8]) -> bool {
    let version = Version(take(&mut input));
    let mut independent = IdentifyNamespaceIndependent::new_zeroed();
    edit(&mut independent.as_mut_bytes()[..16], input);
    assert_eq!(
        NamespaceAttributes::parse(&independent).ready,
        independent.nstat % 2 == 1
    );

    let mut raw = IdentifyNamespace::new_zeroed();
    raw.ncap.set(1);
    raw.nsfeat = IdentifyNamespace::NSFEAT_ATOMICS | IdentifyNamespace::NSFEAT_PREFERRED;
    raw.lbaf.iter_mut().for_each(|format| format.lbads = 16);
    edit(&mut raw.as_mut_bytes()[..384], input);
    let Some(info) = accepted(NamespaceInfo::parse(&raw, version)).flatten() else {
        return false;
    };
    let (block, sizes) = (info.format.size(), info.sizes);
    assert!((512..=65536).contains(&block) && info.format.protection_type <= 3);
    let bytes = i64::try_from(u128::from(info.blocks) * u128::from(block)).unwrap();
    assert_eq!(info.sectors(), bytes.unsigned_abs() / 512);
    let always = [
        sizes.atomic_write,
        sizes.preferred_write,
        sizes.discard_granularity,
        sizes.physical_block(),
    ];
    let optional = [
        sizes.atomic_boundary,
        sizes.optimal_write,
        sizes.io_boundary,
    ];
    for size in always.into_iter().chain(optional.into_iter().flatten()) {
        assert!(size >= block && size % block == 0, "{sizes:?}");
    }
    assert!(sizes.physical_block() <= sizes.atomic_write);
    true
}

pub(crate) fn descriptors(mut input: &[u8]) -> bool {
    let capabilities = Capabilities(take(&mut input));
    let len = take::<u8>(&mut input);
    let mut list = Vec::new();
    for (kind, len) in [(3, 16), (9, 16), (2, 16), (1, 8), (4, 1)] {
        list.extend([kind, len, 0, 0]);
        list.extend((0..len).map(|index| index * kind));
    }
    list.resize(128, 0);
    edit(&mut list, input);
    list.truncate(len.into());
    let Some(ids) = accepted(NamespaceIds::parse(&list, capabilities)) else {
        return false;
    };
    assert_ne!(ids.shares_an_identifier(&ids), ids.is_empty());
    let listed = |id: &[u8]| id.iter().any(|&b| b != 0) && list.windows(id.len()).any(|w| w == id);
    assert!([ids.uuid, ids.nguid]
        .iter()
        .flatten()
        .all(|id| listed(&id.0)));
    assert!(ids.eui64.is_none_or(|id| listed(&id.0)));
    true
}

pub(crate) fn active_list(mut input: &[u8]) -> bool {
    let after: u32 = take(&mut input);
    let mut page = [0; IDENTIFY_SIZE];
    for (entry, step) in page.chunks_exact_mut(4).zip(1..) {
        entry.copy_from_slice(&after.wrapping_add(step * 2).to_le_bytes());
    }
    edit(&mut page, input);
    let Some(list) = accepted(ActiveNamespaces::parse(&page, after)) else {
        return false;
    };
    assert!(list.nsids().all(|nsid| nsid > after && nsid != NSID_ALL));
    if let Some(next) = list.next_page() {
        assert!(page.chunks_exact(4).all(|nsid| nsid != [0; 4]));
        assert_eq!(list.nsids().max(), Some(next));
    }
    list.oddity().is_none()
}

pub(crate) fn zone_report(mut input: &[u8]) -> bool {
    let zones = Zones {
        blocks: 1 << 12,
        count: 8,
        max_open: None,
        max_active: None,
    };
    let [len, wanted]: [u8; 2] = take(&mut input);
    let wanted = 2..3 + u32::from(wanted % 4);
    let mut report = vec![0; ZoneDescriptor::SIZE];
    report[0] = 3;
    for start in [2u64 << 12, 3 << 12, 4 << 12] {
        let zone = ZoneDescriptor {
            zt: ZoneDescriptor::SEQUENTIAL,
            zs: 0x20,
            zcap: 4000.into(),
            zslba: start.into(),
            wp: (start + 9).into(),
            ..ZoneDescriptor::new_zeroed()
        };
        report.extend(zone.as_bytes());
    }
    edit(&mut report, input);
    report.truncate(usize::from(len) + 1);
    let Ok(found) = zones.reported(wanted.clone(), &report) else {
        return false;
    };
    let found: Vec<_> = found.collect();
    assert!((1..=wanted.len()).contains(&found.len()));
    for zone in found.iter().flatten() {
        assert!((1..=zones.blocks).contains(&zone.capacity));
        assert!(zone.written <= zone.capacity || zone.written == zones.blocks);
    }
    found.iter().all(Result::is_ok)
}

pub(crate) fn reservation_report(mut input: &[u8]) -> bool {
    let [form, count]: [u8; 2] = take(&mut input);
    let form = [ReportForm::Extended, ReportForm::Short][usize::from(form % 2)];
    let mut data = input.to_vec();
    // Most counts would be far beyond any input.
    if let (Some(field), ..200) = (data.get_mut(5..7), count) {
        field.copy_from_slice(&[count % 4, 0]);
    }
    let Some(report) = Report::parse(form, &data) else {
        return false;
    };
    let (found, count) = (report.registrants().count(), usize::from(report.count));
    assert!(report.kind <= 6 && found <= count);
    assert_eq!(report.is_complete(), found == count);
    report.is_complete()
}

pub(crate) fn ana_log(mut input: &[u8]) -> bool {
    let limits = AnaLimits {
        transition_secs: 1,
        capabilities: 0,
        max_group_id: 200,
        max_groups: 8,
        max_namespaces: 8,
    };
    let len = take::<u8>(&mut input);
    let mut log = AnaLogHeader {
        groups: 3.into(),
        ..Default::default()
    }
    .as_bytes()
    .to_vec();
    for state in 1..=4 {
        let (id, nsids) = (u32::from(state).into(), 1.into());
        log.extend(
            AnaGroupHeader {
                id,
                nsids,
                state,
                ..Default::default()
            }
            .as_bytes(),
        );
        log.extend([state, 0, 0, 0]);
    }
    edit(&mut log, input);
    log.truncate(len.into());
    let Some(groups) = accepted(AnaLog::parse(&log, &limits)) else {
        return false;
    };
    let (mut used, mut known, mut has_unknown) = (AnaLogHeader::SIZE, groups.clone(), false);
    for _ in 0..u16::from_le_bytes([log[8], log[9]]) {
        let (header, _) = AnaGroupHeader::read_from_prefix(&log[used..]).unwrap();
        assert!((1..=limits.max_group_id).contains(&header.id.get()));
        let count = header.nsids.get() as usize;
        if let Some(state) = AnaState::from_wire(header.state) {
            let group = known.next().unwrap();
            let found = (group.id, group.state, group.nsids().count());
            assert_eq!(found, (header.id.get(), state, count));
        } else {
            has_unknown = true;
        }
        used += AnaGroupHeader::SIZE + 4 * count;
    }
    assert!(known.next().is_none() && groups.unknown_state().is_some() == has_unknown);
    assert!(used <= log.len());
    true
}

pub(crate) fn completion(mut input: &[u8]) -> bool {
    let completion: Completion = take(&mut input);
    let (status, result) = (completion.status(), completion.result32());
    assert_eq!(status.to_wire(), completion.status.get() & !1);
    assert_eq!(status.is_success(), status.block_error().is_none());
    assert!(status.crd() <= 3 && (status.is_path_error() || !status.is_ana_error()));
    assert!((1..=65536).contains(&completion.granted_queues()));
    let event = AsyncEvent(result);
    assert_one_line(format!(
        "{status}{}{event}",
        ConnectFailure { status, result }
    ));
    if let Some(read) = event.kind().clearing_read() {
        assert!(Command::get_log_page(read).is_some());
    }
    let configuration = Configuration::new(Capabilities(completion.result.get()));
    assert!(!configuration.is_enabled() && !configuration.is_shutting_down());
    status.is_success()
}

pub(crate) fn passthrough(mut input: &[u8]) -> bool {
    let [mode, opcode, entry] = take::<[u8; 3]>(&mut input);
    let opened = Opened {
        for_writing: mode & 1 != 0,
        partition: mode & 2 != 0,
    };
    let mut log = EffectsLog::new_zeroed();
    log.io.fill((1 | (1u32 << (entry % 32))).into());
    log.admin = log.io;

    let mut io = UserIo {
        opcode,
        ..Default::default()
    };
    edit(io.as_mut_bytes(), input);
    if let Some(command) = accepted(io.command(1)) {
        assert_eq!(
            (command.lba(), command.blocks() - 1),
            (io.slba.get(), io.nblocks.get().into())
        );
    }

    let mut request = Passthrough {
        opcode,
        ..Default::default()
    };
    edit(request.as_mut_bytes(), input);
    let Some(command) = accepted(request.command((mode & 4 != 0).then_some(0))) else {
        return false;
    };
    assert_eq!(
        (command.flags, command.metadata.get()),
        (Command::FLAG_SGL, 0)
    );
    assert_eq!(command.dptr, Sgl::default());
    let effects = log.of_io(command.opcode);
    assert!(!effects.is_exclusive());
    assert!(log.of_admin(command.opcode).needs_scan() || command.opcode != 0x80);
    if Permission::for_admin(&command, opened) == Permission::Anyone {
        assert!(command.opcode == 0x06 && !opened.partition);
    }
    if Permission::for_io(&command, effects, opened) == Permission::Anyone {
        assert!(command.opcode < 0x7f && !opened.partition && !effects.needs_scan());
        assert!(opened.for_writing || (command.opcode % 2 == 0 && command.opcode != 0x08));
    }
    true
}

pub(crate) fn pdu_header(mut input: &[u8]) -> bool {
    let [bits, kind, len] = take::<[u8; 3]>(&mut input);
    let digests = Digests::from_bits(bits);

    let mut icresp = IcResp::new(digests, 4096);
    edit(&mut icresp.as_mut_bytes()[..16], input);
    if let Some(max_data) = accepted(icresp.validate(digests)) {
        assert!(max_data >= 4096 && max_data % 4 == 0 && icresp.cpda == 0);
        assert_eq!(icresp.digests & 0b11, digests.bits());
    }

    let kinds = [
        PduType::CapsuleResp,
        PduType::R2t,
        PduType::C2hData,
        PduType::C2hTermReq,
    ];
    let len = if kind % 4 < 2 { 0 } else { u32::from(len) };
    let header = Header::new(kinds[usize::from(kind % 4)], digests, len);
    let mut pdu = DataHeader {
        header,
        length: len.into(),
        ..Default::default()
    };
    edit(pdu.as_mut_bytes(), input);
    let result = pdu.header.validate(digests);
    let lenient = pdu.header.validate_leniently(digests);
    assert!(result.is_err() || lenient == result);
    if let Ok(layout) = lenient {
        // No byte that PLEN claims is taken for the next PDU, and no digest goes unchecked.
        let digest_bytes = layout.digests.header_len() + layout.digests.data_len();
        let length = layout.data_len + u32::from(pdu.header.hlen + digest_bytes);
        let is_data = layout.pdu_type == PduType::C2hData;
        assert!(pdu.header.plen == length || (!is_data && pdu.header.plen.get() < length));
        assert!(!is_data || layout.digests == digests);
    }
    if let Err(error) = result {
        assert!(error.termination().1 < Header::SIZE as u32);
    }
    let Some(layout) = accepted(result) else {
        return false;
    };
    let rebuilt = Header::new(layout.pdu_type, digests, layout.data_len);
    assert_eq!(
        (rebuilt.hlen, rebuilt.plen),
        (pdu.header.hlen, pdu.header.plen)
    );
    assert_eq!(Digests::from_bits(rebuilt.flags), layout.digests);
    if layout.pdu_type == PduType::C2hData {
        assert!(rebuilt.pdo >= pdu.header.pdo && layout.data_len > 0);
        assert_eq!(
            accepted(pdu.validate(layout)).is_some(),
            pdu.length == layout.data_len
        );
    }
    true
}
