// SPDX-License-Identifier: GPL-2.0

//! What dependent crates may rely on, and the direction in which the modules depend.

use std::{fs, path::Path, time::Duration};

/// Fails to compile unless each name can be imported from its module.
macro_rules! importable {
    ($($($module:ident)::+: $($name:ident)+;)+) => {$(
        const _: () = {
            #[expect(unused_imports)]
            use nvmeof_proto::$($module)::+::{$($name),+};
        };
    )+};
}

// The public items of version 0.1.0.
importable! {
    ana: AnaError AnaGroup AnaGroupHeader AnaLimits AnaLog AnaLogHeader AnaState MAX_LOG_SIZE;
    auth: AuthError Challenge Context Demand Explanation Failure Group Hash Header Negotiate
        Preamble Purpose RECEIVE_SIZE Role Transaction receive_command send_command;
    command: Command Completion ConnectData Connected Direction DsmRange HostBehavior LogRequest
        MAX_BLOCKS NSID_ALL Sgl;
    effects: Effects EffectsLog Opened Permission;
    event: AsyncEvent EventKind NOTICE_ANA NOTICE_DISCOVERY NOTICE_FIRMWARE NOTICE_NAMESPACES
        WANTED_NOTICES;
    fence: DEFAULT_MARGIN_MS Fencing TargetTimers;
    firmware: active_revision;
    identify: ActiveNamespaces BlockFormat ControllerError ControllerInfo DescriptorHeader Eui64
        IDENTIFY_SIZE IdentifyController IdentifyControllerNvm IdentifyControllerZoned
        IdentifyNamespace IdentifyNamespaceIndependent IdentifyNamespaceNvm IdentifyNamespaceZoned
        IoSizes LbaFormat MAX_TRANSFER NamespaceAttributes NamespaceError NamespaceIds NamespaceInfo
        NvmLimits Wwid ZonedFormat;
    ioctl: ADMIN64_CMD ADMIN_CMD ID IO64_CMD IO64_CMD_VEC IO_CMD Passthrough Passthrough32
        Passthrough64 PassthroughError RESCAN RESET SUBMIT_IO SUBMIT_IO32 SUBSYS_RESET
        URING_CMD_ADMIN URING_CMD_ADMIN_VEC URING_CMD_IO URING_CMD_IO_VEC UserIo keep_alive_change
        reply_for_user;
    lifecycle: Lifecycle State Step Timeouts;
    metadata: CHECK_APPLICATION_TAG CHECK_GUARD CHECK_REFERENCE_TAG Interleaving LONG_PROTECTION
        PROTECTION_ACTION Part Protection REMAP_REFERENCE_TAGS SHORT_PROTECTION;
    multipath: Candidate PathState Patience Policy Prospect Rank Verdict average_service_time;
    opcode::admin: ABORT ASYNC_EVENT_REQUEST FIRMWARE_COMMIT FIRMWARE_DOWNLOAD FORMAT_NVM
        GET_FEATURES GET_LOG_PAGE IDENTIFY KEEP_ALIVE MANAGEMENT_RECEIVE MANAGEMENT_SEND
        NAMESPACE_ATTACHMENT NAMESPACE_MANAGEMENT SANITIZE SECURITY_RECEIVE SECURITY_SEND
        SET_FEATURES;
    opcode::nvm: COMPARE DATASET_MANAGEMENT FLUSH READ RESERVATION_ACQUIRE RESERVATION_REGISTER
        RESERVATION_RELEASE RESERVATION_REPORT VENDOR_START VERIFY WRITE WRITE_UNCORRECTABLE
        WRITE_ZEROES ZONE_APPEND ZONE_MANAGEMENT_RECEIVE ZONE_MANAGEMENT_SEND;
    opcode::key_value: DELETE EXIST RETRIEVE STORE;
    opcode::fabrics: AUTH_RECEIVE AUTH_SEND CONNECT PROPERTY_GET PROPERTY_SET;
    opcode::cns: ACTIVE_NAMESPACES COMMAND_SET_CONTROLLER COMMAND_SET_NAMESPACE CONTROLLER
        INDEPENDENT_NAMESPACE NAMESPACE NAMESPACE_DESCRIPTORS;
    opcode::csi: KEY_VALUE NVM ZONED;
    opcode::feature: ASYNC_EVENTS AUTONOMOUS_POWER_STATES HOST_BEHAVIOR HOST_MEMORY_BUFFER
        KEEP_ALIVE_TIMER NUMBER_OF_QUEUES VOLATILE_WRITE_CACHE;
    opcode::log: ANA CHANGED_NAMESPACES COMMAND_EFFECTS CONTROLLER_TELEMETRY DISCOVERY ERROR
        FIRMWARE_SLOT HOST_TELEMETRY RESERVATION SMART;
    opcode: FABRICS;
    options: Address ConnectOptions DEFAULT_KEEP_ALIVE Errno Host MAX_REQUEST OptionError
        SUPPORTED_OPTIONS Secret Secrets Security Transport;
    rdma: ConnectRequest Rejection Violation granted_entries;
    registers: Capabilities Configuration ControllerStatus Property SUBSYSTEM_RESET Version;
    reservation: Action Change EXTENDED_REPORT IGNORE_KEY PERSIST Registrant Report ReportForm;
    retry: Defect Disposition MAX_FAILOVERS Outcome Reply RetryRules failover_delay;
    slots: MAX_SLOTS Slot Slots index_of;
    statistics: BUCKETS Count Histogram QueueStatistics Traffic bucket_of upper_bound;
    status: BlockError ConnectFailure Status;
    tcp::connection: Connection Exchange Input Output Priority Settings Slot Violation;
    tcp::pdu: ADMIN_IN_CAPSULE_SIZE CapsuleCmd CapsuleResp DIGEST_SIZE DataHeader Digests Header
        IcReq IcResp Layout PduError PduType R2t TermReq TermStatus;
    tcp::tls: ControlRecords Interruption;
    text: Escaped Nqn Padded Text Uuid;
    time: Instant millis seconds;
    value: ValueError boolean is_word trim unsigned unsigned_or_off;
    watchdog: Activity Alarm POLL_INTERVAL Watchdog;
    zoned: MAX_ZONES PARTIAL_REPORT SELECT_ALL Zone ZoneAction ZoneDescriptor ZoneError ZoneState
        Zones for_append;
}

#[test]
fn earlier_names_work_in_patterns_and_calls() {
    use nvmeof_proto::{
        multipath::{PathState, Patience, Prospect, Prospect::*, Verdict},
        time::Instant,
    };
    let prospect = |verified, worth_waiting_for| -> Prospect {
        let state = PathState {
            verified,
            ana: None,
            faulty: false,
            silent: false,
        };
        state.prospect(worth_waiting_for)
    };
    let mut patience = Patience::default();
    patience.inaccessible_limit = Some(Duration::MAX);
    let all = [
        prospect(true, false),
        prospect(true, true),
        prospect(false, true),
    ];
    assert_eq!(all, [Hopeless, Inaccessible, Returning]);
    for prospect in all {
        let expected = match prospect {
            Prospect::Hopeless => Verdict::Fail,
            Prospect::Inaccessible => Verdict::Wait(Some(Instant(Duration::MAX))),
            Prospect::Returning => Verdict::Wait(None),
        };
        assert_eq!(
            patience.verdict(prospect, false, Instant::default()),
            expected
        );
    }
}

#[test]
fn earlier_paths_lead_to_the_same_items() {
    use nvmeof_proto::{command, host, retry, zoned};
    let outcome: retry::Outcome = command::Outcome::Unknown;
    let fence: host::retry::Disposition = zoned::for_append(retry::Disposition::Fence, outcome);
    assert_eq!(fence, retry::Disposition::Fence);
}

/// The first segment of each path in `source` that begins with `crate::`.
fn modules_named(source: &str) -> Vec<String> {
    let word = |text: &str| -> String {
        let is_part = |c: &char| c.is_alphanumeric() || *c == '_';
        text.trim_start().chars().take_while(is_part).collect()
    };
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        names.push(word(rest));
        let mut depth = 0;
        for (index, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn wire_modules_do_not_name_the_host() {
    const NOT_WIRE: [&str; 6] = ["compat.rs", "fuzz", "host", "host.rs", "lib.rs", "tests"];
    const HOST: [&str; 8] = [
        "compat",
        "fence",
        "host",
        "lifecycle",
        "multipath",
        "retry",
        "watchdog",
        "zoned",
    ];
    let list = |directory: &Path| fs::read_dir(directory).unwrap().map(|e| e.unwrap().path());
    let mut paths: Vec<_> = list(Path::new(env!("CARGO_MANIFEST_DIR"))).collect();
    paths.retain(|path| !NOT_WIRE.iter().any(|name| path.ends_with(name)));
    let mut seen = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(list(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for name in modules_named(&fs::read_to_string(&path).unwrap()) {
                assert!(!HOST.contains(&&*name), "{} names {name}", path.display());
                seen.push(name);
            }
        }
    }
    assert!(
        seen.iter().any(|name| name == "slots"),
        "no import was found"
    );
}
