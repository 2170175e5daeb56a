// SPDX-License-Identifier: GPL-2.0

//! The secrets in a connect request.

use crate::text::Text;
use core::fmt;

const MAX_LEN: usize = 128;

/// The secrets of a request, still in the buffer that holds it.
#[derive(Clone, Copy, Default)]
pub struct Secrets<'a> {
    /// `dhchap_secret`.
    pub host: Option<&'a [u8]>,
    /// `dhchap_ctrl_secret`.
    pub controller: Option<&'a [u8]>,
}

/// A DH-HMAC-CHAP secret in its text form, which no formatter reveals.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Text<MAX_LEN>);

impl Secret {
    /// Stands for a secret that is kept elsewhere.
    pub(super) const WITHHELD: Self = Self(Text::EMPTY);

    /// Returns whether `text` has the prefix and the length of a secret. Authentication decodes it.
    pub fn is_plausible(text: &[u8]) -> bool {
        text.starts_with(b"DHHC-1:") && (11..=MAX_LEN).contains(&text.len())
    }

    /// Copies a secret, if it [is plausible](Self::is_plausible).
    pub fn new(text: &[u8]) -> Option<Self> {
        Text::new(text)
            .filter(|_| Self::is_plausible(text))
            .map(Self)
    }

    /// Returns the secret itself.
    pub fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Drop for Secret {
    /// Wipes the secret where it last lay. Copies that moves left on the stack are out of reach.
    fn drop(&mut self) {
        self.0 = Text::EMPTY;
        core::hint::black_box(&self.0);
    }
}
