// SPDX-License-Identifier: GPL-2.0

//! ICMP echo requests that may not be fragmented, along the route of a controller.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use socket2::{Domain, Protocol, Socket, Type};

use super::route::Flow;

const TIMEOUT: Duration = Duration::from_millis(500);

/// The most that the length field of IPv4 holds. The MTU of `lo` is larger.
const LARGEST_PACKET: usize = 65535;

/// The type, the code, the checksum and the identifier, which a ping socket sets itself.
const SEQUENCE_OFFSET: usize = 6;

pub(super) trait Echo {
    /// That of the route, as the kernel knows it now.
    fn mtu(&self) -> io::Result<usize>;

    /// Sends one request, in an IP packet of `size` bytes, and waits for its reply.
    fn is_answered(&mut self, size: usize) -> io::Result<bool>;
}

pub(super) struct Pinger {
    socket: Socket,
    target: SocketAddr,
    is_ipv6: bool,
    is_raw: bool,
    sequence: u16,
    /// Tells our replies from those to other programs, which a raw socket gets too.
    token: [u8; 4],
}

impl Pinger {
    pub(super) fn open(flow: &Flow) -> io::Result<Self> {
        let target = address(&flow.target, 0)?;
        let (domain, is_ipv6) = (Domain::for_address(target), target.is_ipv6());
        let protocol = Some(if is_ipv6 {
            Protocol::ICMPV6
        } else {
            Protocol::ICMPV4
        });
        // net.ipv4.ping_group_range may deny a ping socket even to root.
        let (socket, is_raw) = match Socket::new(domain, Type::DGRAM, protocol) {
            Ok(socket) => (socket, false),
            Err(_) => (Socket::new(domain, Type::RAW, protocol)?, true),
        };
        match is_ipv6 {
            true => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?,
            false => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?,
        }
        if let Some(interface) = &flow.interface {
            socket.bind_device(Some(interface.as_bytes()))?;
        }
        if let Some(source) = &flow.source {
            // A ping socket wants the scope of a link-local source, even if bound to a device.
            let scope = socket.device_index_v6()?.map_or(0, u32::from);
            socket.bind(&address(source, scope)?.into())?;
        }
        socket.connect(&target.into())?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self {
            socket,
            target,
            is_ipv6,
            is_raw,
            sequence: 0,
            token: std::process::id().to_be_bytes(),
        })
    }

    /// Waits for a reply that has `mark` from its sequence number on.
    fn receive(&mut self, mark: &[u8]) -> io::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        let (mut buffer, reply) = ([0; 128], if self.is_ipv6 { 129 } else { 0 });
        loop {
            // A timeout of less than a microsecond would mean none.
            let left = deadline.saturating_duration_since(Instant::now());
            if left < Duration::from_millis(1) {
                return Err(ErrorKind::WouldBlock.into());
            }
            self.socket.set_read_timeout(Some(left))?;
            let length = self.socket.read(&mut buffer)?;
            let ip_header = match self.is_raw && !self.is_ipv6 {
                true => usize::from(buffer[0] & 0xf) * 4,
                false => 0,
            };
            let message = buffer.get(ip_header..length).unwrap_or_default();
            let rest = message.get(SEQUENCE_OFFSET..).unwrap_or_default();
            if message.first() == Some(&reply) && rest.starts_with(mark) {
                return Ok(());
            }
        }
    }
}

impl Echo for Pinger {
    fn mtu(&self) -> io::Result<usize> {
        // Connecting again replaces the socket's route, which a router's report has made stale.
        self.socket.connect(&self.target.into())?;
        let mtu = match self.is_ipv6 {
            true => sockopt::ipv6_mtu(&self.socket)?,
            false => sockopt::ip_mtu(&self.socket)?,
        };
        Ok((mtu as usize).min(LARGEST_PACKET))
    }

    fn is_answered(&mut self, size: usize) -> io::Result<bool> {
        self.sequence = self.sequence.wrapping_add(1);
        let mark = [&self.sequence.to_be_bytes()[..], &self.token].concat();
        let (request, ip_header) = if self.is_ipv6 { (128, 40) } else { (8, 20) };
        let mut message = vec![request, 0, 0, 0, 0, 0];
        message.extend(&mark);
        // The padding is zeros, which add nothing to the sum. The kernel makes that of ICMPv6.
        let checksum = checksum(&message).to_be_bytes();
        message[2..4].copy_from_slice(&checksum);
        message.resize(size.saturating_sub(ip_header).max(message.len()), 0);

        match (self.socket.send(&message)).and_then(|_| self.receive(&mark)) {
            Ok(()) => Ok(true),
            Err(error) => match Errno::from_io_error(&error) {
                // The route's MTU has fallen, or a queue of this host has dropped the packet.
                Some(Errno::MSGSIZE | Errno::NOBUFS) => Ok(false),
                _ if error.kind() == ErrorKind::WouldBlock => Ok(false),
                _ => Err(error),
            },
        }
    }
}

fn address(text: &str, scope: u32) -> io::Result<SocketAddr> {
    let address: IpAddr = text.parse().map_err(io::Error::other)?;
    Ok(match address.to_canonical() {
        IpAddr::V4(address) => (address, 0).into(),
        IpAddr::V6(address) => SocketAddrV6::new(address, 0, 0, scope).into(),
    })
}

/// That of RFC 1071, for an even number of bytes.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.chunks_exact(2);
    !words.fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes([word[0], word[1]]));
        sum + u16::from(carry)
    })
}
