// SPDX-License-Identifier: GPL-2.0

//! The identifiers by which a namespace is recognised on every path (Base Specification 2.2,
//! sections 4.5.4 to 4.5.6).

use super::{
    nonzero,
    ControllerInfo,
    DescriptorHeader,
    IdentifyNamespace,
    NamespaceError, //
};
use crate::{
    opcode::csi,
    registers::Capabilities,
    text::{
        Hex,
        Padded,
        Uuid, //
    }, //
};
use core::fmt;
use zerocopy::FromBytes;

/// An IEEE extended unique identifier. It displays as bytes with spaces between, as in sysfs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eui64(pub [u8; 8]);

impl fmt::Display for Eui64 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, " {byte:02x}"))
    }
}

/// One identifier of a namespace, as a key. Equal bytes of different types (NIDT) are no conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identifier {
    /// A UUID.
    Uuid([u8; 16]),
    /// An NGUID.
    Nguid([u8; 16]),
    /// An EUI-64.
    Eui64([u8; 8]),
}

/// What a Namespace Identification Descriptor list holds.
#[derive(Default)]
struct Descriptors {
    uuid: Option<[u8; 16]>,
    nguid: Option<[u8; 16]>,
    eui64: Option<[u8; 8]>,
    command_set: Option<[u8; 1]>,
    oddity: Option<NamespaceError>,
}

impl Descriptors {
    fn read(mut list: &[u8]) -> Self {
        let mut found = Self::default();
        while let Ok((header, rest)) = DescriptorHeader::read_from_prefix(list) {
            if header.nidl == 0 {
                break;
            }
            let parts = rest.split_at_checked(header.nidl.into());
            match parts.and_then(|(value, rest)| found.take(header.nidt, value).map(|()| rest)) {
                Some(rest) => list = rest,
                None => {
                    found.oddity = Some(NamespaceError::DescriptorLength(header.nidt));
                    break;
                }
            }
        }
        found
    }

    /// Gives `None` if `value` has a wrong length for its `kind`.
    fn take(&mut self, kind: u8, value: &[u8]) -> Option<()> {
        /// Tells whether another value was there.
        fn replace<const N: usize>(slot: &mut Option<[u8; N]>, value: &[u8]) -> Option<bool> {
            let earlier = slot.replace(value.try_into().ok()?);
            Some(earlier.is_some_and(|earlier| earlier != value))
        }

        let conflicts = match kind {
            DescriptorHeader::UUID => replace(&mut self.uuid, value)?,
            DescriptorHeader::NGUID => replace(&mut self.nguid, value)?,
            DescriptorHeader::EUI64 => replace(&mut self.eui64, value)?,
            DescriptorHeader::CSI => replace(&mut self.command_set, value)?,
            _ => false,
        };
        if conflicts {
            self.oddity = Some(NamespaceError::DescriptorConflict(kind));
        }
        Some(())
    }
}

/// A namespace's identifiers. The default has none and the NVM command set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceIds {
    /// The UUID.
    pub uuid: Option<Uuid>,
    /// The NGUID, which sysfs shows like a UUID.
    pub nguid: Option<Uuid>,
    /// The EUI-64.
    pub eui64: Option<Eui64>,
    /// The command set, from [`csi`].
    pub csi: u8,
}

impl NamespaceIds {
    /// Decodes a namespace's descriptor list. Descriptors of unknown types are skipped, one of a
    /// wrong length ends the list, and of two with the same type the later counts.
    pub fn parse(list: &[u8], capabilities: Capabilities) -> Result<Self, NamespaceError> {
        let found = Descriptors::read(list);
        Ok(Self {
            uuid: found.uuid.and_then(nonzero).map(Uuid),
            nguid: found.nguid.and_then(nonzero).map(Uuid),
            eui64: found.eui64.and_then(nonzero).map(Eui64),
            csi: match found.command_set {
                Some([csi]) => csi,
                None if capabilities.has_command_sets() => {
                    return Err(found.oddity.unwrap_or(NamespaceError::NoCommandSet))
                }
                None => csi::NVM,
            },
        })
    }

    /// Returns a fault in `list` that [`parse`](Self::parse) overlooks.
    pub fn oddity(list: &[u8]) -> Option<NamespaceError> {
        Descriptors::read(list).oddity
    }

    /// Adds the identifiers that only Identify Namespace gives, as on targets before NVMe 1.3.
    pub fn completed_from(self, raw: &IdentifyNamespace) -> Self {
        Self {
            nguid: self.nguid.or(nonzero(raw.nguid).map(Uuid)),
            eui64: self.eui64.or(nonzero(raw.eui64).map(Eui64)),
            ..self
        }
    }

    /// Returns whether there is no identifier at all.
    pub fn is_empty(&self) -> bool {
        self.uuid.is_none() && self.nguid.is_none() && self.eui64.is_none()
    }

    /// Returns whether any one identifier is in both, so that both claim to be the same volume.
    pub fn shares_an_identifier(&self, other: &Self) -> bool {
        self.conflicts_with(|id| other.identifiers().any(|theirs| theirs == *id))
    }

    /// Returns whether another namespace has any one of these identifiers, as told by `is_taken`.
    pub fn conflicts_with(&self, mut is_taken: impl FnMut(&Identifier) -> bool) -> bool {
        self.identifiers().any(|id| is_taken(&id))
    }

    /// Returns the identifiers that are present.
    pub fn identifiers(&self) -> impl Iterator<Item = Identifier> + Clone {
        let all = [
            self.uuid.map(|id| Identifier::Uuid(id.0)),
            self.nguid.map(|id| Identifier::Nguid(id.0)),
            self.eui64.map(|id| Identifier::Eui64(id.0)),
        ];
        all.into_iter().flatten()
    }

    /// Returns what the `uuid` file in sysfs shows.
    pub fn uuid_or_nguid(&self) -> Option<Uuid> {
        self.uuid.or(self.nguid)
    }

    /// Returns the world-wide name of namespace `nsid`.
    pub fn wwid(&self, controller: &ControllerInfo, nsid: u32) -> Wwid {
        Wwid {
            ids: *self,
            vendor_id: controller.vendor_id,
            serial: controller.serial,
            model: controller.model,
            nsid,
        }
    }
}

/// Displays as the `wwid` file in sysfs, from which udev makes a disk's stable name.
#[derive(Clone, Copy, Debug)]
pub struct Wwid {
    ids: NamespaceIds,
    vendor_id: u16,
    serial: Padded<20>,
    model: Padded<40>,
    nsid: u32,
}

impl fmt::Display for Wwid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ids.uuid, self.ids.nguid, self.ids.eui64) {
            (Some(uuid), ..) => write!(f, "uuid.{uuid}"),
            (_, Some(nguid), _) => write!(f, "eui.{}", Hex(&nguid.0)),
            (.., Some(eui64)) => write!(f, "eui.{}", Hex(&eui64.0)),
            _ => write!(
                f,
                "nvme.{:04x}-{}-{}-{:08x}",
                self.vendor_id,
                Hex(self.serial.trimmed()),
                Hex(self.model.trimmed()),
                self.nsid
            ),
        }
    }
}
