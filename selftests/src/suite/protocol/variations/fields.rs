// SPDX-License-Identifier: GPL-2.0

//! What can be varied, and over which values. Fields have the specification's names.

use nvmeof_target::proto::opcode::{cns, csi, log};
use nvmeof_target::Kind;

use self::Place::*;
use crate::suite::prelude::Request;
use crate::suite::protocol::put;

/// A reply of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The result of Property Get, by offset.
    Property(u32),
    /// The result of Get Features or Set Features.
    Feature(u8),
    /// By CNS and CSI.
    Identify(u8, u8),
    Log(u8),
    /// The Reclaim Unit Handle Status, of Flexible Data Placement (FDP).
    Handles,
}

const CAP: Place = Property(0);
const VS: Place = Property(8);
const CSTS: Place = Property(0x1c);
pub(super) const CRTO: Place = Property(0x68);
pub(super) const CONTROLLER: Place = Identify(cns::CONTROLLER, 0);
const NVM_CONTROLLER: Place = Identify(cns::COMMAND_SET_CONTROLLER, csi::NVM);
const ZONED_CONTROLLER: Place = Identify(cns::COMMAND_SET_CONTROLLER, csi::ZONED);
const NAMESPACE: Place = Identify(cns::NAMESPACE, 0);
const NVM_NAMESPACE: Place = Identify(cns::COMMAND_SET_NAMESPACE, csi::NVM);
const ZONED_NAMESPACE: Place = Identify(cns::COMMAND_SET_NAMESPACE, csi::ZONED);
const INDEPENDENT: Place = Identify(cns::INDEPENDENT_NAMESPACE, 0);
const DESCRIPTORS: Place = Identify(cns::NAMESPACE_DESCRIPTORS, 0);
const LIST: Place = Identify(cns::ACTIVE_NAMESPACES, 0);
const ANA: Place = Log(log::ANA);
const EFFECTS: Place = Log(log::COMMAND_EFFECTS);
pub(super) const FDP_FEATURE: Place = Feature(0x1d);
pub(super) const FDP_LOG: Place = Log(0x20);

impl Place {
    pub(super) fn of(request: &Request) -> Option<Self> {
        const IO_MANAGEMENT_RECEIVE: u8 = 0x12;

        let command = request.command();
        Some(match request.kind() {
            Kind::PropertyGet(offset) => Property(offset),
            Kind::GetFeatures(id) | Kind::SetFeatures(id) => Feature(id),
            Kind::Identify(cns) => Identify(cns, command.cdw11.to_bytes()[3]),
            Kind::GetLog(id) => Log(id),
            _ if command.opcode == IO_MANAGEMENT_RECEIVE && request.queue().id() != Some(0) => {
                Handles
            }
            _ => return None,
        })
    }

    /// Whether the reply is about the command's NSID.
    pub(super) fn is_of_a_namespace(self) -> bool {
        [
            NAMESPACE,
            NVM_NAMESPACE,
            ZONED_NAMESPACE,
            INDEPENDENT,
            DESCRIPTORS,
        ]
        .contains(&self)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    /// Sets `width` bits, from bit `first` of the data or the result.
    Bits { first: usize, width: usize },
    /// Fails the command, with the value as its status.
    Status,
    /// Gets the data, the NSID and the value.
    Rewrite(fn(&mut Vec<u8>, u32, u64)),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) place: Place,
    pub(super) change: Change,
    /// If there are none, any value is plausible.
    pub(super) values: &'static [u64],
    /// One target in so many varies the field.
    pub(super) odds: u32,
}

const ANY: &[u64] = &[];

const fn field(name: &'static str, place: Place, change: Change, values: &'static [u64]) -> Field {
    Field {
        name,
        place,
        change,
        values,
        odds: 3,
    }
}

const fn bits(
    name: &'static str,
    place: Place,
    first: usize,
    width: usize,
    values: &'static [u64],
) -> Field {
    field(name, place, Change::Bits { first, width }, values)
}

const fn bytes(
    name: &'static str,
    place: Place,
    offset: usize,
    length: usize,
    values: &'static [u64],
) -> Field {
    bits(name, place, 8 * offset, 8 * length, values)
}

const fn flag(name: &'static str, place: Place, offset: usize, bit: usize) -> Field {
    bits(name, place, 8 * offset + bit, 1, ANY)
}

const fn rewrite(
    name: &'static str,
    place: Place,
    edit: fn(&mut Vec<u8>, u32, u64),
    values: &'static [u64],
) -> Field {
    field(name, place, Change::Rewrite(edit), values).seldom()
}

/// Invalid Opcode or Invalid Field, with Do Not Retry, or Internal Error without.
const fn failure(name: &'static str, place: Place) -> Field {
    field(
        name,
        place,
        Change::Status,
        &[0x4001, 0x4002, 0x4002, 0x0006],
    )
    .seldom()
}

impl Field {
    const fn seldom(self) -> Self {
        Self { odds: 10, ..self }
    }

    /// For values that may leave a driver without a disk, and so with little to compare.
    const fn rare(self) -> Self {
        Self { odds: 80, ..self }
    }
}

const VERSIONS: &[u64] = &[
    0x1_0201, 0x1_0300, 0x1_0400, 0x2_0000, 0x2_0100, 0x2_0100, 0x2_0200,
];
/// In blocks, zero-based.
const SIZES: &[u64] = &[0, 1, 3, 7, 31, 255];
const UNEVEN_SIZES: &[u64] = &[0, 1, 2, 7, 23, 255, 0xffff];

/// A later field prevails over an earlier one in the same place.
#[rustfmt::skip]
pub(super) const FIELDS: &[Field] = &[
    bits("CAP.MQES", CAP, 0, 16, &[3, 15, 31, 127, 1023]),
    bits("CAP.CQR", CAP, 16, 1, ANY),
    bits("CAP.AMS", CAP, 17, 2, ANY),
    bits("CAP.TO", CAP, 24, 8, &[0, 1, 15, 255]),
    bits("CAP.DSTRD", CAP, 32, 4, ANY),
    bits("CAP.NSSRS", CAP, 36, 1, ANY),
    bits("CAP.NCSS", CAP, 37, 1, ANY),
    bits("CAP.IOCSS", CAP, 43, 1, ANY),
    bits("CAP.BPS+CPS", CAP, 45, 3, ANY),
    bits("CAP.MPSMIN", CAP, 48, 4, &[1]).rare(),
    bits("CAP.MPSMAX", CAP, 52, 4, &[1, 4, 15]),
    bits("CAP.PMRS+CMBS+NSSS", CAP, 56, 3, ANY),
    bits("CAP.CRMS", CAP, 59, 2, &[1, 3]),
    bits("CRTO", CRTO, 0, 32, ANY),
    Field { odds: 2, ..bits("VS", VS, 0, 32, VERSIONS) },
    bits("VS", VS, 0, 32, &[0, 0x1_0000, 0x1_0100]).rare(),
    bits("CSTS.CFS", CSTS, 1, 1, &[1]).seldom(),
    bits("CSTS.NSSRO", CSTS, 4, 1, ANY),
    failure("Number of Queues fails", Feature(0x07)).rare(),
    failure("Asynchronous Event Configuration fails", Feature(0x0b)),
    failure("Keep Alive Timer fails", Feature(0x0f)),
    bits("KATO", Feature(0x0f), 0, 32, &[0, 5000, 10_000, 120_000]),
    failure("Host Behavior Support fails", Feature(0x16)),

    bytes("VID", CONTROLLER, 0, 2, ANY),
    bytes("SSVID", CONTROLLER, 2, 2, ANY),
    rewrite("SN", CONTROLLER, |id, _, form| text(&mut id[4..24], form), &[0, 1, 2, 3, 4]),
    rewrite("MN", CONTROLLER, |id, _, form| text(&mut id[24..64], form), &[0, 1, 2, 3, 4]),
    rewrite("FR", CONTROLLER, |id, _, form| text(&mut id[64..72], form), &[0, 1, 2, 3, 4]),
    bytes("RAB+IEEE", CONTROLLER, 72, 4, ANY),
    flag("CMIC.MPORTS", CONTROLLER, 76, 0),
    flag("CMIC.MCTRS", CONTROLLER, 76, 1),
    flag("CMIC.FT", CONTROLLER, 76, 2),
    flag("CMIC.ANARS", CONTROLLER, 76, 3),
    bytes("MDTS", CONTROLLER, 77, 1, &[0, 1, 2, 5, 9, 10, 12, 16]),
    bytes("CNTLID", CONTROLLER, 78, 2, &[0xffef]).rare(),
    bytes("VER", CONTROLLER, 80, 4, &[0, 0, 0x1_0300, 0x2_0100]).seldom(),
    bytes("RTD3R", CONTROLLER, 84, 4, ANY),
    bytes("RTD3E", CONTROLLER, 88, 4, &[1000, 8_000_000, 0xffff_ffff]),
    bytes("OAES", CONTROLLER, 92, 4, &[0, 0x100, 0x900, 0x8800_7b00]),
    bits("CTRATT", CONTROLLER, 8 * 96, 15, ANY),
    flag("CTRATT.ELBAS", CONTROLLER, 96, 15),
    bits("CTRATT.MEM+HMBR+RHII", CONTROLLER, 8 * 96 + 16, 3, ANY),
    Field { odds: 2, ..flag("CTRATT.FDPS", CONTROLLER, 96, 19) },
    bytes("RRLS", CONTROLLER, 100, 2, ANY),
    bytes("CNTRLTYPE", CONTROLLER, 111, 1, &[0, 0, 4]),
    bytes("CNTRLTYPE", CONTROLLER, 111, 1, &[2, 3]).rare(),
    bytes("FGUID", CONTROLLER, 112, 8, ANY),
    bytes("CRDT", CONTROLLER, 128, 6, &[1, 0x0014_000a_0001, 0x000a_0000]),
    bytes("NVMSR+VWCI+MEC", CONTROLLER, 253, 3, ANY),
    bytes("OACS", CONTROLLER, 256, 2, ANY),
    bytes("ACL", CONTROLLER, 258, 1, ANY),
    bytes("AERL", CONTROLLER, 259, 1, ANY),
    bytes("FRMW", CONTROLLER, 260, 1, ANY),
    bytes("LPA", CONTROLLER, 261, 1, ANY),
    bytes("ELPE", CONTROLLER, 262, 1, ANY),
    bytes("NPSS", CONTROLLER, 263, 1, &[0, 1, 31]),
    bytes("AVSCC+APSTA", CONTROLLER, 264, 2, &[1, 0x100]),
    bytes("WCTEMP+CCTEMP", CONTROLLER, 266, 4, &[0x0166_0157]),
    bytes("MTFA", CONTROLLER, 270, 2, ANY),
    bytes("HMPRE+HMMIN", CONTROLLER, 272, 8, ANY),
    bytes("TNVMCAP", CONTROLLER, 280, 8, ANY),
    bytes("UNVMCAP", CONTROLLER, 296, 8, ANY),
    bytes("RPMBS+EDSTT+DSTO+FWUG", CONTROLLER, 312, 8, ANY),
    bytes("KAS", CONTROLLER, 320, 2, &[1, 10, 100]),
    bytes("KAS", CONTROLLER, 320, 2, &[0]).rare(),
    bytes("HCTMA+MNTMT+MXTMT", CONTROLLER, 322, 6, ANY),
    bytes("SANICAP", CONTROLLER, 328, 4, ANY),
    bytes("NSETIDMAX+ENDGIDMAX", CONTROLLER, 338, 4, ANY),
    bytes("ANATT", CONTROLLER, 342, 1, &[0, 1, 255]),
    bytes("ANACAP", CONTROLLER, 343, 1, ANY),
    bytes("ANAGRPMAX", CONTROLLER, 344, 4, &[2, 255, 0xffff_ffff]),
    bytes("NANAGRPID", CONTROLLER, 348, 4, &[0, 1, 2, 32, 1024]),
    bytes("PELS", CONTROLLER, 352, 4, ANY),
    bytes("DOMAINID", CONTROLLER, 356, 2, ANY),
    bytes("CQT", CONTROLLER, 386, 2, ANY),
    bytes("SQES+CQES", CONTROLLER, 512, 2, &[0, 0x4466, 0x5477]),
    bytes("MAXCMD", CONTROLLER, 514, 2, &[0, 4, 32, 128, 0xffff]),
    bytes("NN", CONTROLLER, 516, 4, &[33, 64]),
    bytes("ONCS", CONTROLLER, 520, 2, ANY),
    bytes("FUSES+FNA", CONTROLLER, 522, 3, ANY),
    bytes("VWC", CONTROLLER, 525, 1, &[0, 1, 4, 6, 7]),
    bytes("AWUN", CONTROLLER, 526, 2, UNEVEN_SIZES),
    bytes("AWUPF", CONTROLLER, 528, 2, UNEVEN_SIZES),
    bytes("ICSVSCC+NWPC+ACWU+CDFS", CONTROLLER, 530, 6, ANY),
    bytes("SGLS", CONTROLLER, 536, 4, &[1, 2, 0x10_0001, 0x30_0005, 0x3f_0002]),
    bytes("SGLS", CONTROLLER, 536, 4, &[0, 4]).rare(),
    bytes("MNAN", CONTROLLER, 540, 4, &[24, 32]),
    bytes("MNAN", CONTROLLER, 540, 4, &[0, 1024]).rare(),
    rewrite("SUBNQN", CONTROLLER, |id, _, form| subsystem_name(id, form), &[0, 1, 2]),
    bytes("IOCCSZ", CONTROLLER, 1792, 4, &[4, 8, 260, 516]),
    bytes("IOCCSZ", CONTROLLER, 1792, 4, &[0, 3]).rare(),
    bytes("IORCSZ", CONTROLLER, 1796, 4, &[2, 4]),
    bytes("IORCSZ", CONTROLLER, 1796, 4, &[0]).rare(),
    bytes("ICDOFF", CONTROLLER, 1800, 2, &[1]).rare(),
    bytes("FCATT", CONTROLLER, 1802, 1, &[1]),
    bytes("MSDBD", CONTROLLER, 1803, 1, &[0, 2, 16]),
    bytes("OFCS", CONTROLLER, 1804, 2, &[1]),
    bytes("DCTYPE", CONTROLLER, 1806, 1, &[1, 2, 3]),

    bytes("VSL", NVM_CONTROLLER, 0, 1, ANY),
    bytes("WZSL", NVM_CONTROLLER, 1, 1, &[1, 5, 9, 13, 16]),
    bytes("WUSL", NVM_CONTROLLER, 2, 1, ANY),
    bytes("DMRL", NVM_CONTROLLER, 3, 1, &[1, 2, 16, 255]),
    bytes("DMRSL", NVM_CONTROLLER, 4, 4, &[8, 2048, 3000, 0x40_0000, 0xffff_ffff]),
    bytes("DMSL", NVM_CONTROLLER, 8, 8, &[4096, 0x40_0000, u64::MAX]),
    failure("CNS 06h fails", NVM_CONTROLLER),
    bytes("ZASL", ZONED_CONTROLLER, 0, 1, &[1, 5, 8, 12]),
    failure("zoned CNS 06h fails", ZONED_CONTROLLER),

    rewrite("list", LIST, namespace_list, &[0, 1, 2, 3]),
    field("list fails", LIST, Change::Status, &[0x4001, 0x4002]).seldom(),
    rewrite("descriptors", DESCRIPTORS, descriptors, &[0, 1, 2, 3, 4, 5, 6]),
    failure("descriptors fail", DESCRIPTORS).rare(),

    bytes("NSZE", NAMESPACE, 0, 8, &[2048, 3001]).seldom(),
    bytes("NCAP", NAMESPACE, 8, 8, &[1, 1024]),
    bytes("NCAP", NAMESPACE, 8, 8, &[0]).rare(),
    bytes("NUSE", NAMESPACE, 16, 8, &[0, 1, 1 << 40]),
    Field { odds: 1, ..bytes("NSFEAT", NAMESPACE, 24, 1, ANY) },
    bytes("NLBAF", NAMESPACE, 25, 1, &[1, 15, 63]),
    bytes("MC+DPC", NAMESPACE, 27, 2, ANY),
    bytes("DPS", NAMESPACE, 29, 1, &[0, 1, 4, 9]).seldom(),
    bytes("NMIC", NAMESPACE, 30, 1, &[0, 3]),
    bytes("RESCAP+FPI", NAMESPACE, 31, 2, ANY),
    bytes("DLFEAT", NAMESPACE, 33, 1, &[0, 1, 2, 8, 10, 0x19]),
    bytes("NAWUN", NAMESPACE, 34, 2, UNEVEN_SIZES),
    bytes("NAWUPF", NAMESPACE, 36, 2, &[0, 1, 2, 7, 23, 255]),
    bytes("NACWU", NAMESPACE, 38, 2, UNEVEN_SIZES),
    bytes("NABSN", NAMESPACE, 40, 2, UNEVEN_SIZES),
    bytes("NABO", NAMESPACE, 42, 2, &[1, 8]).seldom(),
    bytes("NABSPF", NAMESPACE, 44, 2, &[7, 255, 1023, 0xffff]),
    bytes("NOIOB", NAMESPACE, 46, 2, &[8, 96, 256, 0x8000]),
    bytes("NVMCAP", NAMESPACE, 48, 8, ANY),
    bytes("NPWG", NAMESPACE, 64, 2, UNEVEN_SIZES),
    bytes("NPWA", NAMESPACE, 66, 2, UNEVEN_SIZES),
    bytes("NPDG", NAMESPACE, 68, 2, UNEVEN_SIZES),
    bytes("NPDA", NAMESPACE, 70, 2, SIZES),
    bytes("NOWS", NAMESPACE, 72, 2, UNEVEN_SIZES),
    bytes("MSSRL+MCL+MSRC", NAMESPACE, 74, 7, ANY),
    bytes("NULBAF", NAMESPACE, 82, 1, &[1, 8]),
    bytes("ANAGRPID", NAMESPACE, 92, 4, &[0, 2]).seldom(),
    bytes("NSATTR", NAMESPACE, 99, 1, &[1, 2]),
    bytes("NVMSETID", NAMESPACE, 100, 2, ANY),
    bytes("ENDGID", NAMESPACE, 102, 2, &[1, 2]),
    rewrite("NGUID", NAMESPACE, |id, nsid, on| id[104..120].fill(on as u8 * nsid as u8), &[0, 1]),
    rewrite("EUI64", NAMESPACE, |id, nsid, on| id[120..128].fill(on as u8 * nsid as u8), &[0, 1]),
    bytes("LBAF.RP", NAMESPACE, 131, 1, &[1, 3]),
    bytes("LBAF.LBADS", NAMESPACE, 130, 1, &[0, 8, 17]).rare(),
    rewrite("FLBAS", NAMESPACE, |id, _, index| move_format(id, index), &[1, 15, 17]),

    bytes("LBSTM", NVM_NAMESPACE, 0, 8, ANY),
    bytes("PIC", NVM_NAMESPACE, 8, 1, &[1, 8]),
    bytes("NPDGL", NVM_NAMESPACE, 268, 4, &[1, 24, 256, 0x2_0000]),
    bytes("NPRG+NPRA", NVM_NAMESPACE, 272, 8, ANY),
    bytes("NORS", NVM_NAMESPACE, 280, 4, ANY),
    bytes("NPDAL", NVM_NAMESPACE, 284, 4, &[1, 8, 256]),
    failure("CNS 05h fails", NVM_NAMESPACE),
    bytes("ZOC", ZONED_NAMESPACE, 0, 2, &[1, 2]).seldom(),
    bytes("OZCS", ZONED_NAMESPACE, 2, 2, &[0, 3]),
    bytes("MAR", ZONED_NAMESPACE, 4, 4, &[0, 3, 13, 1000]),
    bytes("MOR", ZONED_NAMESPACE, 8, 4, &[0, 3, 13, 1000]),
    bytes("RRL+FRL", ZONED_NAMESPACE, 12, 8, ANY),
    failure("zoned CNS 05h fails", ZONED_NAMESPACE),

    bytes("08h.NSFEAT", INDEPENDENT, 0, 1, ANY),
    bytes("08h.NMIC", INDEPENDENT, 1, 1, &[0, 3]),
    bytes("08h.RESCAP+FPI", INDEPENDENT, 2, 2, ANY),
    bytes("08h.ANAGRPID", INDEPENDENT, 4, 4, &[0, 2]).seldom(),
    bytes("08h.NSATTR", INDEPENDENT, 8, 1, &[1, 2]),
    bytes("08h.NVMSETID", INDEPENDENT, 10, 2, ANY),
    bytes("08h.ENDGID", INDEPENDENT, 12, 2, &[1, 2]),
    bytes("08h.NSTAT", INDEPENDENT, 14, 1, &[3, 7]),
    bytes("08h.NSTAT", INDEPENDENT, 14, 1, &[0]).rare(),
    failure("CNS 08h fails", INDEPENDENT),

    // The first group has one namespace. A state of 0 or a group ID of 0 makes the C driver WARN.
    bytes("ANA.CHGCNT", ANA, 0, 8, ANY),
    bytes("ANA.NGRPS", ANA, 8, 2, &[0, 1]).rare(),
    bytes("ANA.group.CHGCNT", ANA, 24, 8, ANY),
    bytes("ANA.group.ANAS", ANA, 32, 1, &[2]),
    bytes("ANA.group.ANAS", ANA, 32, 1, &[3, 4, 9]).rare(),
    bytes("ANA.group.NSID", ANA, 48, 4, &[0, 5]).seldom(),
    failure("ANA log fails", ANA).rare(),
    bytes("effects.Write", EFFECTS, 1024 + 4, 4, &[0, 1, 0x1_0003]),
    bytes("effects.Read", EFFECTS, 1024 + 4 * 2, 4, &[0, 0x10_0001]),
    bytes("effects.ZoneAppend", EFFECTS, 1024 + 4 * 0x7d, 4, &[0]).seldom(),
    failure("effects log fails", EFFECTS),

    bits("FDPE", FDP_FEATURE, 0, 1, &[0]).seldom(),
    bits("FDPCIDX", FDP_FEATURE, 8, 8, &[1]).seldom(),
    failure("FDP feature fails", FDP_FEATURE),
    bytes("FDP.SZE", FDP_LOG, 4, 4, &[16, 4096]).seldom(),
    bytes("FDP.NRG", FDP_LOG, 20, 4, &[0, 2]).seldom(),
    bytes("FDP.RUNS", FDP_LOG, 32, 8, &[0, 1 << 30, 1 << 33]),
    failure("FDP log fails", FDP_LOG),
    bytes("NRUHSD", Handles, 14, 2, &[0, 1, 128, 300]),
    failure("handle status fails", Handles),
];

fn text(field: &mut [u8], form: u64) {
    let (words, padding): (&[u8], u8) = match form {
        0 => (b"", b' '),
        1 => (b"", 0),
        2 => (b"A 1", 0),
        3 => (b"  B/2", b' '),
        _ => (b"", b'X'),
    };
    field.fill(padding);
    field[..words.len()].copy_from_slice(words);
}

/// None, another than was connected to, or one without an end.
fn subsystem_name(id: &mut [u8], form: u64) {
    id[768..1024].fill(if form == 2 { b'n' } else { 0 });
    if form == 1 {
        put(id, 768, *b"nqn.2026-01.test.nvmeof:alias");
    }
}

fn trim(data: &mut Vec<u8>) {
    let used = data.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 1;
    data.truncate(used.next_multiple_of(4));
}

/// The list has two NSIDs. It gets one that is inactive or reserved, a repeat, or no padding.
fn namespace_list(list: &mut Vec<u8>, _: u32, form: u64) {
    match form {
        0 => put(list, 8, 20_u32.to_le_bytes()),
        1 => put(list, 8, [0xff; 4]),
        2 => list.copy_within(4..8, 8),
        _ => trim(list),
    }
}

fn descriptors(list: &mut Vec<u8>, nsid: u32, form: u64) {
    const CSI_SIZE: usize = 5;

    let mut end = 0;
    while list[end + 1] != 0 {
        end += 4 + usize::from(list[end + 1]);
    }
    let one =
        |kind, length: u8| [vec![kind, length, 0, 0], vec![nsid as u8; length.into()]].concat();
    let (range, new) = match form {
        // An unknown or a reserved type first; a second UUID, or one that is too short, last.
        0 => (0..0, one(0x20, 12)),
        1 => (0..0, one(0, 4)),
        2 => (end..end, one(3, 16)),
        3 => (end..end, one(3, 8)),
        // No CSI, which comes last, or nothing else.
        4 => (end - CSI_SIZE..end, Vec::new()),
        5 => (0..end - CSI_SIZE, Vec::new()),
        _ => return trim(list),
    };
    let length = list.len();
    list.splice(range, new);
    list.resize(length, 0);
}

/// Puts the block format at another index, which NLBAF may not count.
fn move_format(id: &mut [u8], index: u64) {
    let index = index as u8;
    id.copy_within(128..132, 128 + 4 * usize::from(index));
    id[26] |= (index & 0xf) | ((index & 0x30) << 1);
}
