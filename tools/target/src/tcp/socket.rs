// SPDX-License-Identifier: GPL-2.0

//! The byte stream of one connection, with or without TLS. Nothing here waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::net::TcpStream;
use std::sync::Arc;

use nvmeof_psk::Message;
use openssl::ssl::SslStream;

use crate::{Queue, TlsRecord};

/// The first byte of a ClientHello. That of an ICReq is 0.
const HANDSHAKE_RECORD: u8 = 22;

/// The most data that is encrypted before the socket has taken what came before.
const MAX_BATCH: usize = 256 << 10;

pub(super) struct Socket {
    queue: Queue,
    tcp: Arc<TcpStream>,
    mode: Mode,
}

enum Mode {
    /// The first byte will tell whether the host speaks TLS.
    Undecided,
    Plain,
    Tls(Box<Session>),
}

struct Session {
    stream: SslStream<Ciphertext>,
    /// An error that came behind some data, and is next to be reported.
    error: Option<io::Error>,
}

/// Takes every write whole, so that OpenSSL never has one to repeat.
struct Ciphertext {
    tcp: Arc<TcpStream>,
    unsent: VecDeque<u8>,
}

impl Socket {
    pub(super) fn new(queue: Queue, tcp: TcpStream) -> Self {
        Self {
            mode: queue.port().tls().map_or(Mode::Plain, |_| Mode::Undecided),
            tcp: Arc::new(tcp),
            queue,
        }
    }

    pub(super) fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    /// Whether a read would give something that polling the socket does not show.
    pub(super) fn has_input(&self) -> bool {
        matches!(&self.mode, Mode::Tls(tls) if tls.stream.ssl().pending() > 0 || tls.error.is_some())
    }

    /// Whether bytes that were written still wait for the socket.
    pub(super) fn has_output(&self) -> bool {
        matches!(&self.mode, Mode::Tls(tls) if !tls.stream.get_ref().unsent.is_empty())
    }

    /// Sends those bytes and the records that a test has asked for, and returns whether all went.
    pub(super) fn drain(&mut self) -> io::Result<bool> {
        let Mode::Tls(tls) = &mut self.mode else {
            return Ok(true);
        };
        if tls.stream.ssl().is_init_finished() {
            let records = mem::take(&mut *self.queue.tls().unsent.lock());
            records.into_iter().try_for_each(|kind| tls.send(kind))?;
        }
        tls.stream.get_mut().drain()
    }

    fn decide(&self) -> io::Result<Mode> {
        let mut first = [0];
        let is_closed = self.tcp.peek(&mut first)? == 0;
        match self.queue.port().tls() {
            Some(service) if first == [HANDSHAKE_RECORD] => {
                let ciphertext = Ciphertext {
                    tcp: self.tcp.clone(),
                    unsent: VecDeque::new(),
                };
                let stream = SslStream::new(service.accept(&self.queue)?, ciphertext)?;
                Ok(Mode::Tls(Box::new(Session {
                    stream,
                    error: None,
                })))
            }
            Some(service) if !service.config.optional && !is_closed => {
                Err(io::Error::other("the port requires TLS"))
            }
            _ => Ok(Mode::Plain),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.mode {
            Mode::Undecided => {
                self.mode = self.decide()?;
                self.read(buffer)
            }
            Mode::Plain => (&*self.tcp).read(buffer),
            Mode::Tls(tls) => tls.read(buffer),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.mode {
            Mode::Undecided => Err(ErrorKind::WouldBlock.into()),
            Mode::Plain => (&*self.tcp).write_vectored(slices),
            Mode::Tls(tls) => tls.write(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.drain().map(drop)
    }
}

impl Session {
    /// Reads as many records as fit, so that a batch of commands stays one. Also runs the
    /// handshake.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while self.error.is_none() && filled < buffer.len() {
            match self.stream.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) => self.error = Some(error),
            }
        }
        let is_news = |error: &mut io::Error| filled == 0 || error.kind() == ErrorKind::WouldBlock;
        let error = self.error.take_if(is_news).filter(|_| filled == 0);
        // This carries the handshake's answer or alert. A failure will show again.
        let _ = self.stream.get_mut().drain();
        error.map_or(Ok(filled), Err)
    }

    /// Fills whole records, as a target that sends from the kernel does.
    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if !self.stream.get_mut().drain()? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut batch = Vec::new();
        for slice in slices {
            batch.extend_from_slice(&slice[..slice.len().min(MAX_BATCH - batch.len())]);
        }
        self.stream.write_all(&batch)?;
        self.stream.get_mut().drain()?;
        Ok(batch.len())
    }

    fn send(&mut self, record: TlsRecord) -> io::Result<()> {
        let message = match record {
            TlsRecord::Ticket => Message::Ticket,
            TlsRecord::KeyUpdate => Message::KeyUpdate,
            TlsRecord::CloseNotify => {
                return self.stream.shutdown().map(drop).map_err(io::Error::other);
            }
            TlsRecord::Forged => {
                let record = [&[23, 3, 3, 0, 64][..], &[0; 64]].concat();
                return self.stream.get_mut().write_all(&record);
            }
        };
        nvmeof_psk::schedule(&mut self.stream, message)?;
        self.stream.do_handshake().map_err(io::Error::other)
    }
}

impl Ciphertext {
    /// Writes until the socket is full, and returns whether everything has gone.
    fn drain(&mut self) -> io::Result<bool> {
        while !self.unsent.is_empty() {
            let (front, back) = self.unsent.as_slices();
            match (&*self.tcp).write_vectored(&[IoSlice::new(front), IoSlice::new(back)]) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

impl Read for Ciphertext {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.tcp).read(buffer)
    }
}

impl Write for Ciphertext {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
