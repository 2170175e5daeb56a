// SPDX-License-Identifier: GPL-2.0

//! TLS 1.3 with external pre-shared keys, over OpenSSL 3.
//!
//! The `openssl` crate has only the callbacks of TLS 1.2, which tie every key to SHA-256 and limit
//! its identity to 256 bytes.

use std::ffi::{c_int, c_uchar};
use std::sync::LazyLock;
use std::{iter, ptr, slice};

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{
    ClientHelloResponse, Ssl, SslAlert, SslContext, SslContextBuilder, SslMethod, SslRef,
    SslSession, SslVersion,
};
use openssl_sys::{EVP_MD, SSL, SSL_CIPHER, SSL_CTX, SSL_SESSION, TLS1_3_VERSION};

type FindSession =
    unsafe extern "C" fn(*mut SSL, *const c_uchar, usize, *mut *mut SSL_SESSION) -> c_int;
type UseSession = unsafe extern "C" fn(
    *mut SSL,
    *const EVP_MD,
    *mut *const c_uchar,
    *mut usize,
    *mut *mut SSL_SESSION,
) -> c_int;

extern "C" {
    fn SSL_CTX_set_psk_find_session_callback(context: *mut SSL_CTX, callback: FindSession);
    fn SSL_set_psk_use_session_callback(ssl: *mut SSL, callback: UseSession);
    fn SSL_CIPHER_find(ssl: *mut SSL, id: *const c_uchar) -> *const SSL_CIPHER;
    fn SSL_SESSION_new() -> *mut SSL_SESSION;
    fn SSL_SESSION_set1_master_key(s: *mut SSL_SESSION, key: *const c_uchar, len: usize) -> c_int;
    fn SSL_SESSION_set_cipher(session: *mut SSL_SESSION, cipher: *const SSL_CIPHER) -> c_int;
    fn SSL_SESSION_set_protocol_version(session: *mut SSL_SESSION, version: c_int) -> c_int;
    fn SSL_key_update(ssl: *mut SSL, kind: c_int) -> c_int;
    fn SSL_new_session_ticket(ssl: *mut SSL) -> c_int;
}

const PRE_SHARED_KEY_EXTENSION: u32 = 41;
const KEY_UPDATE_NOT_REQUESTED: c_int = 0;

/// The key of a connection.
static PSK: LazyLock<Index<Ssl, Psk>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("OpenSSL is out of memory"));

/// The cipher suite that a key is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// `TLS_AES_128_GCM_SHA256`.
    Sha256,
    /// `TLS_AES_256_GCM_SHA384`.
    Sha384,
}

impl Suite {
    fn name_and_id(self) -> (&'static str, [u8; 2]) {
        match self {
            Self::Sha256 => ("TLS_AES_128_GCM_SHA256", [0x13, 1]),
            Self::Sha384 => ("TLS_AES_256_GCM_SHA384", [0x13, 2]),
        }
    }
}

/// A pre-shared key.
#[derive(Clone)]
pub struct Psk {
    /// The name under which a client offers it.
    pub identity: Vec<u8>,
    /// The key itself.
    pub secret: Vec<u8>,
    /// The only suite that it is used with.
    pub suite: Suite,
}

/// Makes the context of a server that has no certificate and sends no ticket unasked.
///
/// `find` sees the identities that a client offers in turn, until it gives the key of one.
pub fn server(
    find: impl Fn(&SslRef, &[u8]) -> Option<Psk> + Send + Sync + 'static,
) -> Result<SslContext, ErrorStack> {
    let mut context = builder(SslMethod::tls_server())?;
    context.set_num_tickets(0)?;
    // OpenSSL picks the suite before it looks for a key, so the key has to be found earlier.
    context.set_client_hello_callback(move |ssl, alert| {
        let offer = psk_extension(ssl).unwrap_or_default();
        let Some(psk) = identities(offer).find_map(|identity| find(ssl, identity)) else {
            *alert = SslAlert::ILLEGAL_PARAMETER;
            return Err(ErrorStack::get());
        };
        adopt(ssl, psk).map(|()| ClientHelloResponse::SUCCESS)
    });
    // SAFETY: The context is valid, and the callback has the right type.
    unsafe { SSL_CTX_set_psk_find_session_callback(context.as_ptr(), find_session) };
    Ok(context.build())
}

/// Makes a client that offers `psk`, and accepts no certificate in its place.
pub fn client(psk: Psk) -> Result<Ssl, ErrorStack> {
    let mut context = builder(SslMethod::tls_client())?;
    context.set_verify(openssl::ssl::SslVerifyMode::PEER);
    let mut ssl = Ssl::new(&context.build())?;
    adopt(&mut ssl, psk)?;
    // SAFETY: The connection is valid, and the callback has the right type.
    unsafe { SSL_set_psk_use_session_callback(ssl.as_ptr(), use_session) };
    Ok(ssl)
}

/// A message that may follow the handshake.
#[derive(Clone, Copy)]
pub enum Message {
    /// NewSessionTicket, which only a server sends.
    Ticket,
    /// KeyUpdate, with no request for one in return.
    KeyUpdate,
}

/// Has the next write or `do_handshake` on `stream` send `message`.
pub fn schedule<S>(
    stream: &mut openssl::ssl::SslStream<S>,
    message: Message,
) -> Result<(), ErrorStack> {
    let ssl = stream.ssl().as_ptr();
    // SAFETY: The connection is valid, and borrowed mutably through its stream.
    check(unsafe {
        match message {
            Message::Ticket => SSL_new_session_ticket(ssl),
            Message::KeyUpdate => SSL_key_update(ssl, KEY_UPDATE_NOT_REQUESTED),
        }
    })
}

fn check(result: c_int) -> Result<(), ErrorStack> {
    (result == 1).then_some(()).ok_or_else(ErrorStack::get)
}

fn builder(method: SslMethod) -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContext::builder(method)?;
    context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    Ok(context)
}

fn adopt(ssl: &mut SslRef, psk: Psk) -> Result<(), ErrorStack> {
    ssl.set_ciphersuites(psk.suite.name_and_id().0)?;
    ssl.set_ex_data(*PSK, psk);
    Ok(())
}

/// Gives nothing outside the ClientHello callback.
fn psk_extension(ssl: &SslRef) -> Option<&[u8]> {
    let (mut bytes, mut len) = (ptr::null(), 0);
    // SAFETY: The connection is valid. The bytes last until the handshake goes on, which needs a
    // mutable borrow.
    unsafe {
        let kind = PRE_SHARED_KEY_EXTENSION;
        let found =
            openssl_sys::SSL_client_hello_get0_ext(ssl.as_ptr(), kind, &mut bytes, &mut len);
        (found == 1 && !bytes.is_null()).then(|| slice::from_raw_parts(bytes, len))
    }
}

/// The identities in a `pre_shared_key` extension (RFC 8446, 4.2.11), as far as it is well formed.
fn identities(extension: &[u8]) -> impl Iterator<Item = &[u8]> {
    const TICKET_AGE_SIZE: usize = 4;

    fn split_vector(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (len, rest) = bytes.split_first_chunk()?;
        rest.split_at_checked(u16::from_be_bytes(*len).into())
    }

    let (mut list, _binders) = split_vector(extension).unwrap_or_default();
    iter::from_fn(move || {
        let (identity, rest) = split_vector(list)?;
        list = rest.get(TICKET_AGE_SIZE..)?;
        Some(identity)
    })
}

/// Wraps `psk` in the form that OpenSSL takes, and gives the reference away.
fn new_session(ssl: &SslRef, psk: &Psk) -> Option<*mut SSL_SESSION> {
    // SAFETY: The connection is valid, the session is new and ours, and the key is copied.
    unsafe {
        let cipher = SSL_CIPHER_find(ssl.as_ptr(), psk.suite.name_and_id().1.as_ptr());
        let raw = ptr::NonNull::new(SSL_SESSION_new())?.as_ptr();
        let session = SslSession::from_ptr(raw);
        let is_set = !cipher.is_null()
            && SSL_SESSION_set1_master_key(raw, psk.secret.as_ptr(), psk.secret.len()) == 1
            && SSL_SESSION_set_cipher(raw, cipher) == 1
            && SSL_SESSION_set_protocol_version(raw, TLS1_3_VERSION) == 1;
        is_set.then(|| std::mem::ManuallyDrop::new(session).as_ptr())
    }
}

/// # Safety
///
/// Only OpenSSL may call this, as a server's `psk_find_session` callback.
unsafe extern "C" fn find_session(
    ssl: *mut SSL,
    identity: *const c_uchar,
    len: usize,
    session: *mut *mut SSL_SESSION,
) -> c_int {
    // SAFETY: OpenSSL lends the connection, `len` bytes of its message, and room for the result.
    unsafe {
        let (ssl, identity) = (SslRef::from_ptr(ssl), slice::from_raw_parts(identity, len));
        let psk = ssl.ex_data(*PSK).filter(|psk| psk.identity == identity);
        *session = psk
            .and_then(|psk| new_session(ssl, psk))
            .unwrap_or(ptr::null_mut());
    }
    1
}

/// # Safety
///
/// Only OpenSSL may call this, as a client's `psk_use_session` callback.
unsafe extern "C" fn use_session(
    ssl: *mut SSL,
    _hash: *const EVP_MD,
    identity: *mut *const c_uchar,
    len: *mut usize,
    session: *mut *mut SSL_SESSION,
) -> c_int {
    // SAFETY: OpenSSL lends the connection and room for the results. The identity lives as long as
    // the connection.
    unsafe {
        let ssl = SslRef::from_ptr(ssl);
        let Some(psk) = ssl.ex_data(*PSK) else {
            return 0;
        };
        (*identity, *len) = (psk.identity.as_ptr(), psk.identity.len());
        *session = new_session(ssl, psk).unwrap_or(ptr::null_mut());
        c_int::from(!(*session).is_null())
    }
}
