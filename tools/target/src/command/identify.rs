// SPDX-License-Identifier: GPL-2.0

//! The Identify command.

use zerocopy::{FromZeros, IntoBytes};

use super::fabrics::version;
use super::stopping::RESET_LIMIT;
use super::{
    expect_len, key_value, management, placement, put_text, Outcome, INVALID_FIELD,
    INVALID_NAMESPACE,
};
use crate::controller::ERROR_LOG_ENTRIES;
use crate::events::{Notice, MAX_EVENT_REQUESTS};
use crate::proto::command::NSID_ALL;
use crate::proto::identify::{
    DescriptorHeader, IdentifyController, IdentifyNamespace, IdentifyNamespaceIndependent,
    IdentifyNamespaceNvm, IdentifyNamespaceZoned, IDENTIFY_SIZE,
};
use crate::proto::opcode::{cns, csi};
use crate::{
    AnaState, Command, Completion, Controller, Namespace, Reply, Request, Status, Transport,
};

const IO_CONTROLLER: u8 = 1;
const DISCOVERY_CONTROLLER: u8 = 2;
const ONCS_COMPARE: u16 = 1 << 0;
const VWC_FLUSH_ALL: u8 = 0b11 << 1;
const SGLS_TRANSPORT: u32 = 1 << 21;
const ONE_SLOT_WITHOUT_RESET: u8 = 0b1_0010;
const OACS_FIRMWARE_AND_MANAGEMENT: u16 = 0b100_0100;
const LPA_TELEMETRY: u8 = 1 << 3;

const MC_EXTENDED: u8 = 1 << 0;
const READS_CROSS_ZONES: u16 = 1 << 0;

/// All three types of protection information, at either end of the metadata.
const DPC: u8 = 0b1_1111;

/// All six types of reservation, which do not outlast a loss of power.
const RESCAP: u8 = 0b1111_1110;

/// ANACAP: all five states, with bits 6 and 7, which are about ANAGRPID, clear.
const ANACAP: u8 = 0b1_1111;

/// Deallocated blocks read as zero, and Write Zeroes may deallocate.
const DLFEAT: u8 = 0b1001;

pub(super) fn run(request: &Request, controller: &Controller, cns: u8) -> Outcome {
    expect_len(request, IDENTIFY_SIZE)?;
    let nsid = request.nsid();
    let is_nvm = request.command().cdw11.to_bytes()[3] == csi::NVM;
    let is_key_value = request.command().cdw11.to_bytes()[3] == csi::KEY_VALUE;
    let is_zoned = request.command().cdw11.to_bytes()[3] == csi::ZONED;
    let mut data = match cns {
        cns::CONTROLLER => describe_controller(request, controller).as_bytes().into(),
        _ if controller.subsystem().is_discovery() => return Err(INVALID_FIELD),
        // Every limit in it is zero, which means none.
        cns::COMMAND_SET_CONTROLLER if is_nvm || is_zoned => Vec::new(),
        cns::ACTIVE_NAMESPACES if nsid >= NSID_ALL - 1 => return Err(INVALID_NAMESPACE),
        cns::ACTIVE_NAMESPACES => (controller.subsystem().list(nsid + 1, IDENTIFY_SIZE / 4))
            .iter()
            .flat_map(|(nsid, _)| nsid.to_le_bytes())
            .collect(),
        cns::COMMAND_SET_NAMESPACE if is_key_value => {
            let (found, _) = controller
                .subsystem()
                .lookup(nsid)
                .ok_or(INVALID_NAMESPACE)?;
            key_value::describe(&found, found.key_value.as_ref().ok_or(INVALID_FIELD)?)
        }
        cns::COMMAND_SET_NAMESPACE if !is_nvm && !is_zoned => return Err(INVALID_FIELD),
        cns::NAMESPACE
        | cns::NAMESPACE_DESCRIPTORS
        | cns::COMMAND_SET_NAMESPACE
        | cns::INDEPENDENT_NAMESPACE => {
            if !(1..=controller.config().max_nsid).contains(&nsid) {
                return Err(INVALID_NAMESPACE);
            }
            let ana = controller.config().ana;
            match (cns, controller.subsystem().lookup(nsid)) {
                (cns::NAMESPACE, Some((found, _))) if found.key_value.is_some() => {
                    return Err(Status::INVALID_COMMAND_SET.with_dnr());
                }
                (cns::NAMESPACE, Some((found, state))) => {
                    describe(&found, ana.then_some(state)).as_bytes().into()
                }
                (cns::INDEPENDENT_NAMESPACE, Some((found, _))) => {
                    describe_independently(&found, ana).as_bytes().into()
                }
                (cns::COMMAND_SET_NAMESPACE, Some((found, _))) if is_zoned => {
                    describe_zones(&found)
                        .ok_or(INVALID_FIELD)?
                        .as_bytes()
                        .into()
                }
                (cns::COMMAND_SET_NAMESPACE, Some((found, _))) if is_nvm => {
                    describe_guard(&found).as_bytes().into()
                }
                (cns::NAMESPACE_DESCRIPTORS, Some((found, _))) => descriptors(&found),
                (cns::NAMESPACE_DESCRIPTORS, None) => return Err(INVALID_NAMESPACE),
                _ => Vec::new(),
            }
        }
        _ => return Err(INVALID_FIELD),
    };
    data.resize(IDENTIFY_SIZE, 0);
    placement::describe_namespace(controller, nsid, cns, &mut data);
    Ok(Reply::with_data(data))
}

fn describe_controller(request: &Request, controller: &Controller) -> IdentifyController {
    type Id = IdentifyController;

    let (config, port) = (controller.config(), request.queue().config());
    let nqn = controller.subsystem().nqn();
    let mut id = Id::new_zeroed();
    let serial = match config.serial.as_str() {
        "" => &format!("{:08x}", crc32c::crc32c(nqn.as_bytes())),
        serial => serial,
    };
    put_text(&mut id.sn, serial, b' ');
    put_text(&mut id.mn, &config.model, b' ');
    put_text(&mut id.fr, &management::revision(controller), b' ');
    put_text(&mut id.subnqn, nqn, 0);
    id.mdts = config.mdts;
    id.cntlid = controller.id().into();
    id.ver = version(controller).0.into();
    id.ctratt = (Id::CTRATT_HOST_ID_128 | (u32::from(config.tbkas) * Id::CTRATT_TBKAS)).into();
    id.crdt = config.crdt.map(Into::into);
    id.aerl = MAX_EVENT_REQUESTS as u8 - 1;
    id.lpa = Id::LPA_OFFSETS;
    id.kas = 1.into();
    id.cqt = config.cqt.into();
    id.maxcmd = config.maxcmd.into();
    id.sgls = (Id::SGLS_BYTE_ALIGNED
        | match port.transport {
            Transport::Tcp => Id::SGLS_OFFSET | SGLS_TRANSPORT,
            Transport::Rdma if port.in_capsule_data == 0 => Id::SGLS_KEYED,
            Transport::Rdma => Id::SGLS_KEYED | Id::SGLS_OFFSET,
        })
    .into();
    id.msdbd = 1;
    if controller.subsystem().is_discovery() {
        if let Some(unique) = &request.port().core().directory.lock().unique_nqn {
            put_text(&mut id.subnqn, unique, 0);
        }
        id.cntrltype = DISCOVERY_CONTROLLER;
        id.oaes = Notice::Discovery.bit().into();
        return id;
    }

    id.cntrltype = IO_CONTROLLER;
    id.cmic = config.cmic & !Id::CMIC_ANA;
    id.oaes = (Notice::Namespace(0).bit() | Notice::Firmware.bit()).into();
    id.oacs = OACS_FIRMWARE_AND_MANAGEMENT.into();
    id.frmw = ONE_SLOT_WITHOUT_RESET;
    id.mtfa = config.mtfa.into();
    id.lpa |= Id::LPA_EFFECTS | LPA_TELEMETRY;
    id.elpe = ERROR_LOG_ENTRIES as u8 - 1;
    id.sqes = Command::SIZE.ilog2() as u8 * 0x11;
    id.cqes = Completion::SIZE.ilog2() as u8 * 0x11;
    id.nn = config.max_nsid.into();
    id.mnan = config.max_nsid.into();
    id.oncs = (ONCS_COMPARE | Id::ONCS_DSM | Id::ONCS_WRITE_ZEROES | Id::ONCS_RESERVATIONS).into();
    id.ctratt |= u32::from(config.extended_formats) * Id::CTRATT_EXTENDED_FORMATS;
    id.vwc = VWC_FLUSH_ALL | (u8::from(config.write_cache) * Id::VWC_PRESENT);
    id.ioccsz = (((Command::SIZE + port.in_capsule_data) / 16) as u32).into();
    id.iorcsz = 1.into();
    placement::describe_controller(controller, &mut id);
    if controller.subsystem().recovery().cross_controller_reset {
        controller.instance().describe(RESET_LIMIT, &mut id);
    }
    if config.ana {
        id.cmic |= Id::CMIC_ANA;
        id.oaes |= Notice::Ana.bit();
        id.anatt = config.anatt;
        id.anacap = ANACAP;
        id.anagrpmax = config.ana_groups.into();
        id.nanagrpid = config.ana_groups.into();
    }
    id
}

fn describe(namespace: &Namespace, ana_state: Option<AnaState>) -> IdentifyNamespace {
    let common = describe_independently(namespace, ana_state.is_some());
    let mut id = IdentifyNamespace::new_zeroed();
    id.nsze = namespace.blocks().into();
    id.ncap = id.nsze;
    if !matches!(
        ana_state,
        Some(AnaState::Inaccessible | AnaState::PersistentLoss)
    ) {
        id.nuse = id.nsze;
    }
    id.nmic = common.nmic;
    id.nsattr = common.nsattr;
    id.anagrpid = common.anagrpid;
    id.dlfeat = DLFEAT;
    id.nguid = namespace.identity.nguid;
    id.eui64 = namespace.identity.eui64;
    id.lbaf[0].lbads = namespace.block_size.ilog2() as u8;
    id.rescap = common.rescap;
    if let Some(metadata) = &namespace.metadata {
        id.lbaf[0].ms = metadata.size.into();
        id.flbas = IdentifyNamespace::FLBAS_EXTENDED;
        (id.mc, id.dpc) = (MC_EXTENDED, DPC);
        id.dps = metadata.protection_type
            | (u8::from(metadata.protection_first) * IdentifyNamespace::DPS_FIRST);
    }
    id
}

fn describe_guard(namespace: &Namespace) -> IdentifyNamespaceNvm {
    let mut id = IdentifyNamespaceNvm::new_zeroed();
    if namespace
        .metadata
        .as_ref()
        .is_some_and(|found| found.long_guard)
    {
        id.elbaf[0] = (IdentifyNamespaceNvm::GUARD_64 << 7).into();
    }
    id
}

fn describe_zones(namespace: &Namespace) -> Option<IdentifyNamespaceZoned> {
    let mut id = IdentifyNamespaceZoned::new_zeroed();
    id.lbafe[0].zsze = namespace.zones.as_ref()?.blocks.into();
    id.ozcs = READS_CROSS_ZONES.into();
    (id.mar, id.mor) = (u32::MAX.into(), u32::MAX.into());
    Some(id)
}

fn describe_independently(namespace: &Namespace, ana: bool) -> IdentifyNamespaceIndependent {
    let mut id = IdentifyNamespaceIndependent::new_zeroed();
    id.nmic = u8::from(namespace.shared) * IdentifyNamespace::NMIC_SHARED;
    id.nsattr = u8::from(namespace.write_protected) * IdentifyNamespace::NSATTR_WRITE_PROTECTED;
    id.rescap = u8::from(namespace.reservations.is_some()) * RESCAP;
    id.nstat = IdentifyNamespaceIndependent::NSTAT_READY;
    if ana {
        id.anagrpid = namespace.ana_group.into();
    }
    id
}

fn descriptors(namespace: &Namespace) -> Vec<u8> {
    let identity = &namespace.identity;
    let command_set = match (&namespace.key_value, &namespace.zones) {
        (Some(_), _) => csi::KEY_VALUE,
        (None, Some(_)) => csi::ZONED,
        (None, None) => csi::NVM,
    };
    let mut data = Vec::new();
    for (kind, value) in [
        (DescriptorHeader::EUI64, &identity.eui64[..]),
        (DescriptorHeader::NGUID, &identity.nguid),
        (DescriptorHeader::UUID, &identity.uuid),
        (DescriptorHeader::CSI, &[command_set]),
    ] {
        if kind == DescriptorHeader::CSI || value.iter().any(|byte| *byte != 0) {
            data.extend([kind, value.len() as u8, 0, 0]);
            data.extend(value);
        }
    }
    data
}
