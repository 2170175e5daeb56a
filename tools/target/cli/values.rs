// SPDX-License-Identifier: GPL-2.0

//! Parsers for the values of options. An error says what was expected.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use nvmeof_target::{Gather, Referral, TlsKeys, Transport};

pub(crate) const DEFAULT_PORT: u16 = 4420;

/// The port that is assigned to discovery over TCP. RDMA has none of its own.
const TCP_DISCOVERY_PORT: u16 = 8009;

const MAX_COUNT: u32 = 65536;

type Parsed<T> = Result<T, String>;

pub(crate) fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub(crate) fn number<T: TryFrom<u64>>(text: &str, min: u64, max: u64) -> Parsed<T> {
    let number = text.parse().ok().filter(|n| (min..=max).contains(n));
    (number.and_then(|number| T::try_from(number).ok()))
        .ok_or_else(|| format!("expected a number from {min} to {max}"))
}

/// Splits `1.5G` into 15, the divisor 10 and `g`.
fn quantity(text: &str) -> Option<(u128, u128, String)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let digits = &text[..text.len() - unit.len()];
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let value = u64::from_str(&format!("{whole}{fraction}")).ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some((value.into(), divisor, unit.trim().to_lowercase()))
}

pub(crate) fn size<T: TryFrom<u128>>(text: &str) -> Parsed<T> {
    let bytes = quantity(text).and_then(|(value, divisor, unit)| {
        let shift = match unit.as_str() {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return None,
        };
        Some((value << shift) / divisor)
    });
    let bytes = bytes.ok_or("expected a size such as 4096, 64M or 1.5G")?;
    T::try_from(bytes).map_err(|_| "the size is too large".into())
}

pub(crate) fn counted_size(text: &str) -> Parsed<(u32, u64)> {
    let (count, each) = text.split_once('x').unwrap_or(("1", text));
    let count = number(count, 1, MAX_COUNT.into()).map_err(|cause| cause + " before the x")?;
    Ok((count, size(each)?))
}

pub(crate) fn time(text: &str) -> Parsed<Duration> {
    let nanoseconds = quantity(text).and_then(|(value, divisor, unit)| {
        let scale = match unit.as_str() {
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "" if value == 0 => 0,
            _ => return None,
        };
        u64::try_from(value * scale / divisor).ok()
    });
    (nanoseconds.map(Duration::from_nanos))
        .ok_or_else(|| "expected a time such as 500us, 2ms or 1.5s".into())
}

pub(crate) fn gather(text: &str) -> Parsed<Gather> {
    let (commands, group) = text.split_once(',').unwrap_or((text, text));
    Ok(Gather {
        commands: number(commands, 1, MAX_COUNT.into())?,
        group: number(group, 1, MAX_COUNT.into())?,
        timeout: None,
    })
}

pub(crate) fn placement(text: &str) -> Parsed<(u16, u64)> {
    let (handles, unit) = text.split_once(',').unwrap_or((text, "64M"));
    match size(unit)? {
        0 => Err("a reclaim unit cannot be empty".into()),
        bytes => Ok((number(handles, 1, 8192)?, bytes)),
    }
}

/// Reads one configured key, or a list from `nvme tls-key --export`.
pub(crate) fn key_file(path: &str, keys: &TlsKeys) -> Parsed<()> {
    let added = std::fs::read_to_string(path).and_then(|text| match text.trim() {
        key if key.is_empty() || key.starts_with("NVMeTLSkey") => keys.configure(key),
        list => keys.import(list),
    });
    added.map_err(|cause| cause.to_string())
}

pub(crate) fn endpoint(text: &str) -> Parsed<(Transport, SocketAddr)> {
    endpoint_or(text, DEFAULT_PORT)
}

pub(crate) fn discovery_endpoint(text: &str) -> Parsed<(Transport, SocketAddr)> {
    match endpoint(text)? {
        (Transport::Tcp, _) => endpoint_or(text, TCP_DISCOVERY_PORT),
        other => Ok(other),
    }
}

pub(crate) fn referral(text: &str) -> Parsed<Referral> {
    discovery_endpoint(text).map(|(transport, address)| Referral { transport, address })
}

fn endpoint_or(text: &str, default_port: u16) -> Parsed<(Transport, SocketAddr)> {
    let (transport, text) = match text.split_once("://").unwrap_or(("tcp", text)) {
        ("tcp", rest) => (Transport::Tcp, rest),
        ("rdma", rest) => (Transport::Rdma, rest),
        (other, _) => return Err(format!("the transport is tcp or rdma, not {other:?}")),
    };
    let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
    let text = text.replacen("localhost", &loopback.to_string(), 1);
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let port_alone = text.strip_prefix(':').unwrap_or(&text);
    let address = (text.parse().ok())
        .or_else(|| Some(SocketAddr::new(bare.parse().ok()?, default_port)))
        .or_else(|| Some(SocketAddr::new(loopback, port_alone.parse().ok()?)))
        .ok_or("expected IP, IP:PORT, [IPv6]:PORT or PORT, with a port up to 65535")?;
    Ok((transport, address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("512", 512),
            ("4k", 4096),
            ("1.5GiB", 3 << 29),
            ("2 MB", 2 << 20),
        ] {
            assert_eq!(size::<u64>(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1", "1.2.3", "1Q", "16777216T"] {
            assert!(size::<u64>(text).is_err(), "{text}");
        }
        assert_eq!(counted_size("100x1M"), Ok((100, 1 << 20)));
    }

    #[test]
    fn placements() {
        assert_eq!(placement("8"), Ok((8, 64 << 20)));
        assert_eq!(placement("2,1G"), Ok((2, 1 << 30)));
        for text in ["", "0", "8193", "4,0", "4,"] {
            assert!(placement(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times() {
        assert_eq!(time("1.5ms"), Ok(Duration::from_micros(1500)));
        assert_eq!(time("0"), Ok(Duration::ZERO));
        assert!(time("5").is_err());
    }

    #[test]
    fn endpoints() {
        for (text, address) in [
            ("0", "127.0.0.1:0"),
            (":8009", "127.0.0.1:8009"),
            ("localhost:1", "127.0.0.1:1"),
            ("tcp://0.0.0.0", "0.0.0.0:4420"),
            ("::1", "[::1]:4420"),
            ("[::1]", "[::1]:4420"),
            ("[::]:7", "[::]:7"),
        ] {
            assert_eq!(endpoint(text).unwrap().1.to_string(), address);
        }
        for text in ["", "65536", "host:1", "fc://1"] {
            assert!(endpoint(text).is_err(), "{text}");
        }
    }
}
