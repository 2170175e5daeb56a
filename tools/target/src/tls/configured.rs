// SPDX-License-Identifier: GPL-2.0

//! From the key that an administrator configures to the PSK of one host and subsystem, as the
//! NVMe/TCP specification derives it.

use std::io;

use nvmeof_psk::Suite;
use openssl::base64;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::md::Md;
use openssl::pkey::{Id, PKey};
use openssl::pkey_ctx::PkeyCtx;
use openssl::sign::Signer;

use super::Identity;
use crate::invalid;

/// How the arguments of HKDF-Expand-Label are laid out.
#[derive(Clone, Copy)]
enum Labels {
    /// As in RFC 8446.
    Standard,
    /// Without length bytes, as libnvme had it before 1.16 and still has with `--compat`.
    Compat,
}

pub(super) struct ConfiguredKey {
    secret: Vec<u8>,
    suite: Suite,
    /// Whether the key is first bound to the host's NQN.
    is_hashed: bool,
}

impl ConfiguredKey {
    /// No error shows any of `text`.
    pub(super) fn parse(text: &str) -> io::Result<Self> {
        let malformed = || invalid("a TLS key has the form NVMeTLSkey-1:<hash>:<base64>:");
        let ["NVMeTLSkey-1", hash, encoded, ""] = text.trim().split(':').collect::<Vec<_>>()[..]
        else {
            return Err(malformed());
        };
        let bytes = base64::decode_block(encoded).map_err(|_| malformed())?;
        let (secret, checksum) = bytes.split_last_chunk().ok_or_else(malformed)?;
        let suite = match (hash, secret.len()) {
            ("00" | "01", 32) => Suite::Sha256,
            ("00" | "02", 48) => Suite::Sha384,
            _ => return Err(invalid("the TLS key's length does not suit its hash")),
        };
        if crc32fast::hash(secret) != u32::from_le_bytes(*checksum) {
            return Err(invalid("the TLS key has a wrong checksum"));
        }
        Ok(Self {
            secret: secret.into(),
            suite,
            is_hashed: hash != "00",
        })
    }

    pub(super) fn secret(&self) -> &[u8] {
        &self.secret
    }

    /// The PSK that goes with `identity`, if that can stem from this key. Where the identity does
    /// not tell how the host has laid out its labels, the standard is assumed.
    pub(super) fn derive(&self, identity: &Identity<'_>) -> Option<Vec<u8>> {
        if !identity.is_retained || identity.suite != self.suite {
            return None;
        }
        [Labels::Standard, Labels::Compat]
            .into_iter()
            .find_map(|labels| self.derive_with(labels, identity))
    }

    fn derive_with(&self, labels: Labels, identity: &Identity<'_>) -> Option<Vec<u8>> {
        let retained = match self.is_hashed {
            true => self.expand(labels, &self.secret, "HostNQN", identity.host)?,
            false => self.secret.clone(),
        };
        let context = match (identity.digest, self.suite) {
            (None, _) => identity.text.into(),
            (Some(digest), _) if digest != self.digest(&retained, identity).ok()? => return None,
            (Some(digest), Suite::Sha256) => format!("01 {digest}"),
            (Some(digest), Suite::Sha384) => format!("02 {digest}"),
        };
        self.expand(labels, &retained, "nvme-tls-psk", &context)
    }

    fn digest(&self, retained: &[u8], identity: &Identity<'_>) -> Result<String, ErrorStack> {
        let hash = match self.suite {
            Suite::Sha256 => MessageDigest::sha256(),
            Suite::Sha384 => MessageDigest::sha384(),
        };
        let text = format!("{} {} NVMe-over-Fabrics", identity.host, identity.subsystem);
        let key = PKey::hmac(retained)?;
        let mac = Signer::new(hash, &key)?.sign_oneshot_to_vec(text.as_bytes())?;
        Ok(base64::encode_block(&mac))
    }

    /// HKDF-Extract with no salt, and then HKDF-Expand-Label to the same length.
    fn expand(&self, labels: Labels, key: &[u8], label: &str, context: &str) -> Option<Vec<u8>> {
        let (label, len) = (format!("tls13 {label}"), u16::try_from(key.len()).ok()?);
        let (label, context) = (label.as_bytes(), context.as_bytes());
        let counted = |text: &[u8]| Some([&[u8::try_from(text.len()).ok()?], text].concat());
        let info = match labels {
            Labels::Standard => {
                [len.to_be_bytes().into(), counted(label)?, counted(context)?].concat()
            }
            Labels::Compat => [&len.to_le_bytes(), label, context].concat(),
        };
        self.hkdf(key, &info).ok()
    }

    fn hkdf(&self, key: &[u8], info: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let mut hkdf = PkeyCtx::new_id(Id::HKDF)?;
        hkdf.derive_init()?;
        hkdf.set_hkdf_md(match self.suite {
            Suite::Sha256 => Md::sha256(),
            Suite::Sha384 => Md::sha384(),
        })?;
        hkdf.set_hkdf_key(key)?;
        hkdf.add_hkdf_info(info)?;
        let mut derived = vec![0; key.len()];
        hkdf.derive(Some(&mut derived))?;
        Ok(derived)
    }
}
