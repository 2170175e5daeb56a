// SPDX-License-Identifier: GPL-2.0

//! Connect requests as tools and people write them.

use super::*;
use OptionError::*;

const SECRET: &str = "DHHC-1:00:c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0:";

fn default_host() -> Host {
    Host::from_id(Uuid([7; 16]))
}

fn parse_whole(request: &str) -> Result<ConnectOptions, OptionError> {
    ConnectOptions::parse(request.as_bytes(), &default_host())
}

fn parse(extra: &str) -> Result<ConnectOptions, OptionError> {
    parse_whole(&format!(
        "transport=tcp,traddr=127.0.0.1,nqn=nqn.test,{extra}"
    ))
}

#[test]
fn defaults() {
    let options = parse("").unwrap();
    assert_eq!(options.trsvcid.as_bytes(), b"8009");
    assert_eq!(options.host, default_host());
    assert_eq!((options.queue_size, options.keep_alive_tmo), (128, 5));
    assert_eq!(
        (options.reconnect_delay, options.ctrl_loss_tmo),
        (10, Some(600))
    );
    assert_eq!((options.fast_io_fail_tmo, options.tos), (None, None));
    assert_eq!(parse("keep_alive_tmo=0"), Ok(options));
    assert_eq!(parse("transport=rdma").unwrap().trsvcid.as_bytes(), b"4420");
}

#[test]
fn every_listed_option_has_an_effect() {
    let base = format!("dhchap_secret={SECRET}");
    for pattern in SUPPORTED_OPTIONS.split(',') {
        let text = match pattern {
            "transport=%s" => "rdma",
            "hostid=%s" => "00112233-4455-6677-8899-aabbccddeeff",
            _ if pattern.contains("secret") => "DHHC-1:00:AAAA:",
            _ => "17",
        };
        let token = pattern.replace("%s", text).replace("%d", "17");
        let options = parse(&format!("{base},{token}")).expect(pattern);
        assert_ne!(Ok(options), parse(&base), "{pattern}");
    }
}

#[test]
fn values_reach_their_own_fields() {
    let options = parse(
        "nr_io_queues=1,nr_write_queues=2,nr_poll_queues=3,keep_alive_tmo=4,reconnect_delay=5,\
         ctrl_loss_tmo=-1,fast_io_fail_tmo=0,tos=300,keyring=0x10,tls_key=010,data_digest,\
         host_traddr=::1,hostnqn=me,queue_size=16,queue_size=1024",
    )
    .unwrap();
    let queues = (
        options.nr_io_queues,
        options.nr_write_queues,
        options.nr_poll_queues,
    );
    assert_eq!(queues, (1, 2, 3));
    assert_eq!((options.keep_alive_tmo, options.reconnect_delay), (4, 5));
    assert_eq!(
        (options.ctrl_loss_tmo, options.fast_io_fail_tmo),
        (None, Some(0))
    );
    assert_eq!((options.tos, options.queue_size), (Some(255), 1024));
    assert_eq!(
        (options.security.keyring, options.security.tls_key),
        (Some(16), Some(8))
    );
    assert_eq!(
        (options.digests.header, options.digests.data),
        (false, true)
    );
    assert_eq!(options.host_traddr.unwrap().as_bytes(), b"::1");
    assert!(options.host.clashes_with(&default_host()));
    assert!(!default_host().clashes_with(&default_host()));
    assert!(!default_host().clashes_with(&Host::from_id(Uuid([8; 16]))));
}

#[test]
fn separators_and_spaces_do_not_matter() {
    let typed = ",transport=tcp, traddr=127.0.0.1\r\n\n nqn=nqn.test ,,\n\0rubbish";
    assert_eq!(parse_whole(typed), Ok(parse("").unwrap()));
}

#[test]
fn discovery_does_not_depend_on_order() {
    for extra in [
        "nr_io_queues=4,nqn=nqn.2014-08.org.nvmexpress.discovery",
        "discovery,nqn=nqn.unique,nr_poll_queues=1",
    ] {
        let options = parse(extra).unwrap();
        assert!(options.discovery && options.duplicate_connect);
        assert_eq!((options.nr_io_queues, options.nr_poll_queues), (0, 0));
        assert_eq!(options.keep_alive_tmo, 0);
    }
    let replaced = parse("nqn=nqn.2014-08.org.nvmexpress.discovery,nqn=nqn.test");
    assert!(!replaced.unwrap().discovery);
}

#[test]
fn refusals_name_the_option() {
    for (extra, error) in [
        ("queue-size=16", Unknown(Text::new(b"queue-size"))),
        ("nqn=", NeedsValue("nqn")),
        ("tos", NeedsValue("tos")),
        ("tls=0", TakesNoValue("tls")),
        ("keep_alive_tmo=500ms", NotANumber("keep_alive_tmo")),
        ("queue_size=32s", NotANumber("queue_size")),
        ("ctrl_loss_tmo=of", NotANumber("ctrl_loss_tmo")),
        ("trsvcid=nvme", NotANumber("trsvcid")),
        ("trsvcid=65536", OutOfRange("trsvcid", 0, 65535)),
        ("queue_size=15", OutOfRange("queue_size", 16, 1024)),
        ("queue_size=1025", OutOfRange("queue_size", 16, 1024)),
        ("queue_size=4294967424", OutOfRange("queue_size", 16, 1024)),
        ("nr_io_queues=0", OutOfRange("nr_io_queues", 1, INT_MAX)),
        (
            "reconnect_delay=0",
            OutOfRange("reconnect_delay", 1, INT_MAX),
        ),
        ("tos=-1", OutOfRange("tos", 0, INT_MAX)),
        (
            "keep_alive_tmo=4294968",
            OutOfRange("keep_alive_tmo", 0, 4294967),
        ),
        (&format!("hostnqn={:n<223}", ""), TooLong("hostnqn", 222)),
        (&format!("traddr={:1<65}", ""), TooLong("traddr", 64)),
        ("transport=fc", UnknownTransport),
        ("hostid=1234", BadHostId),
        ("dhchap_secret=DHHC-1:00:", BadSecret("dhchap_secret")),
        ("transport=rdma,hdr_digest", TcpOnly("hdr_digest")),
        ("tls,transport=rdma", TcpOnly("tls")),
        ("concat", ConcatNeedsSecret),
        ("concat,tls", ConcatExcludes("tls")),
        ("concat,tls_key=1", ConcatExcludes("tls_key")),
    ] {
        assert_eq!(parse(extra), Err(error), "{extra}");
        assert_eq!(error.errno(), Errno::Invalid);
    }
    assert_eq!(parse_whole(""), Err(Missing("transport")));
    assert_eq!(parse_whole("transport=tcp,traddr=::1"), Err(Missing("nqn")));
    assert_eq!(parse_whole("transport=tcp,nqn=n"), Err(Missing("traddr")));

    let errno = |extra: &str| parse(extra).unwrap_err().errno();
    assert_eq!(errno("host_iface=0123456789abcdef"), Errno::NoDevice);
    assert_eq!(errno(&",".repeat(4096)), Errno::NoMemory);
}

#[test]
fn secrets_are_never_shown() {
    for extra in [
        format!("dhchap_secret={SECRET}"),
        format!("dhchap_secert={SECRET}"),
        format!("dhchap_secret {SECRET}"),
        format!("dhchap_secret={}", &SECRET[1..]),
        format!("tls_key={SECRET}"),
        SECRET[..20].to_string(),
        "dhchap_secret=DHHC-1:00:AAAA\njcm=:".to_string(),
    ] {
        let shown = match parse(&extra) {
            Ok(options) => format!("{options:?}"),
            Err(error) => format!("{error} {error:?}"),
        };
        assert!(!shown.contains("jcm"), "{shown}");
    }
    let security = parse(&format!("dhchap_ctrl_secret={SECRET}"))
        .unwrap()
        .security;
    assert!(security.wants_authentication() && !security.mentions_tls());
    assert_eq!(
        security.dhchap_ctrl_secret.unwrap().expose(),
        SECRET.as_bytes()
    );
}

#[test]
fn secrets_can_stay_in_the_request() {
    let request = format!("transport=tcp,traddr=::1,nqn=n,concat,dhchap_secret={SECRET}\n");
    let parsed = ConnectOptions::parse_apart(request.as_bytes(), &default_host());
    let (options, secrets) = parsed.unwrap();
    assert_eq!(secrets.host, Some(SECRET.as_bytes()));
    assert_eq!(secrets.controller, None);
    assert!(options.security.wants_authentication());
    assert_eq!(options.security.dhchap_secret.unwrap().expose(), b"");
}

#[test]
fn duplicates_compare_the_route_and_not_the_tuning() {
    let duplicates = |extra| parse(extra).unwrap().duplicates(&parse("").unwrap());
    assert!(duplicates("trsvcid=8009,queue_size=32,hdr_digest"));
    for extra in [
        "transport=rdma,trsvcid=8009",
        "nqn=nqn.other",
        "hostnqn=me",
        "hostid=00112233-4455-6677-8899-aabbccddeeff",
        "traddr=127.0.0.2",
        "trsvcid=4420",
        "host_traddr=127.0.0.1",
        "host_iface=lo",
    ] {
        assert!(!duplicates(extra), "{extra}");
    }
}
