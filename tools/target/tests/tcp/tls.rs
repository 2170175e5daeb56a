// SPDX-License-Identifier: GPL-2.0

//! TLS handshakes and keys. The selftests move data through it, with the kernel as the host.

use std::io::{Read, Write};
use std::net::TcpStream;

use nvmeof_psk::{Psk, Suite};
use nvmeof_target::{Port, PortConfig, TlsConfig, TlsKeys, Transport};
use openssl::base64::decode_block;

use crate::host::{eventually, Fixture, Host, HOST_NQN, NQN, TIMEOUT};

const KEYS: [&str; 2] = [
    "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:",
    "NVMeTLSkey-1:02:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vcSEgBQ==:",
];

/// The digest and the PSK that each key gives with standard labels and with libnvme's old ones,
/// computed with Python's `hmac`.
const DERIVED: [(Suite, &str, &str); 4] = [
    (
        Suite::Sha256,
        "79kDYq6CGeGbrue1XN0W7qU0f2/M3oxWVYGAXvMnsws=",
        "ihbQI5QW/BXxxbxXIoxYkQwVuxqAtxuraNSplftZhKw=",
    ),
    (
        Suite::Sha256,
        "3pkwACAtj7jqPzBjc0az3RGHQdRavon09a1kJE9cJ+k=",
        "Wp5MF9cItpRwwl63eRIeXMqBfoImZqHFX2jmm94Qh7g=",
    ),
    (
        Suite::Sha384,
        "PaidfXmM8IfBSZxf9+W5kcmdcFdupeRBTGozA+ubNeZtn8P9PrEuHKjAnCHIyYTe",
        "D2omZBqjy6fhqSC1Pv5gy4g0MvpMbIDxnxAhYned31LFd2rBima8LvWySxmL1yet",
    ),
    (
        Suite::Sha384,
        "ORHF1oz53nNRFfzNLIFiIasu5ZZeQa+y/5jvKJih71SDP9ssgI640nDahJmHqYPn",
        "3AeHdBQUtGDAN8xhw0Lu9ZO1KukHpEFGARJx4ZQcn5lN49Jo2nq7AVijYJzZNgZk",
    ),
];

fn psk((suite, digest, secret): (Suite, &str, &str)) -> Psk {
    let hash = if suite == Suite::Sha256 { 1 } else { 2 };
    Psk {
        identity: format!("NVMe1R0{hash} {HOST_NQN} {NQN} {digest}").into(),
        secret: decode_block(secret).unwrap(),
        suite,
    }
}

fn tls_port(fixture: &Fixture, optional: bool) -> (Port, TlsKeys) {
    let keys = TlsKeys::default();
    let tls = TlsConfig {
        keys: keys.clone(),
        optional,
    };
    let port = fixture.target.add_tls_port(PortConfig::default(), tls);
    (port.unwrap(), keys)
}

/// Exchanges ICReq and ICResp over TLS, and returns the name of the cipher suite.
fn exchange_icreq(port: &Port, psk: Psk) -> Option<&'static str> {
    let tcp = TcpStream::connect(port.address()).unwrap();
    tcp.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut stream = nvmeof_psk::client(psk).unwrap().connect(tcp).ok()?;
    let mut pdu = [0; 128];
    (pdu[2], pdu[4]) = (128, 128);
    stream.write_all(&pdu).unwrap();
    stream.read_exact(&mut pdu).unwrap();
    assert_eq!(pdu[..3], [1, 0, 128]);
    Some(stream.ssl().current_cipher()?.name())
}

#[test]
fn configured_keys_give_the_psks_that_hosts_derive() {
    let fixture = Fixture::new();
    let (port, keys) = tls_port(&fixture, false);
    KEYS.iter().for_each(|key| keys.configure(key).unwrap());
    for derived in DERIVED {
        let suite = match derived.0 {
            Suite::Sha256 => "TLS_AES_128_GCM_SHA256",
            Suite::Sha384 => "TLS_AES_256_GCM_SHA384",
        };
        assert_eq!(
            exchange_icreq(&port, psk(derived)),
            Some(suite),
            "{derived:?}"
        );
    }
    let mut wrong = psk(DERIVED[0]);
    wrong.secret[0] ^= 1;
    assert_eq!(exchange_icreq(&port, wrong), None);
    keys.clear();
    assert_eq!(exchange_icreq(&port, psk(DERIVED[0])), None);
}

#[test]
fn an_exported_psk_works_until_it_is_removed() {
    let fixture = Fixture::new();
    let (port, keys) = tls_port(&fixture, false);
    let long = "n".repeat(223);
    let identity = format!("NVMe0R01 {long} {long}");
    keys.import(&format!("{identity} {}\n", KEYS[0])).unwrap();
    let psk = Psk {
        identity: identity.clone().into(),
        secret: (0..32).collect(),
        suite: Suite::Sha256,
    };
    assert!(exchange_icreq(&port, psk.clone()).is_some());
    assert!(keys.remove(&identity));
    assert!(exchange_icreq(&port, psk).is_none());
}

#[test]
fn a_plain_host_is_served_only_if_tls_is_optional() {
    let fixture = Fixture::new();
    Host::default().admin(tls_port(&fixture, true).0.address());
    let (port, _) = tls_port(&fixture, false);
    let _connection = Host::default().open(port.address());
    eventually(|| !port.endings().is_empty());
    assert!(port.endings()[0].to_string().contains("requires TLS"));
}

#[test]
fn bad_settings_are_refused_without_showing_the_key() {
    let keys = TlsKeys::default();
    for (key, complaint) in [
        (KEYS[0].replace("AAEC", "AAED"), "checksum"),
        (KEYS[0].replace(":01:", ":02:"), "length"),
        (KEYS[0].trim_end_matches(':').into(), "form"),
        (KEYS[0].replace("NVMeTLSkey", "DHHC"), "form"),
    ] {
        let error = keys.configure(&key).unwrap_err().to_string();
        assert!(
            error.contains(complaint) && !error.contains("AAE"),
            "{error}"
        );
    }
    let error = keys.import(&format!("\nname {}", KEYS[0])).unwrap_err();
    assert!(error.to_string().starts_with("line 2: "));

    let config = PortConfig {
        transport: Transport::Rdma,
        ..PortConfig::default()
    };
    let added = Fixture::new()
        .target
        .add_tls_port(config, TlsConfig::default());
    assert!(added.is_err_and(|error| error.to_string().contains("only a TCP port")));
}
