// SPDX-License-Identifier: GPL-2.0

//! The words for each reason to wait.

use crate::waiting::Wait;

/// An attribute, by what it belongs to.
#[derive(Clone, Copy)]
pub(super) enum Setting {
    Disk(&'static str),
    Path(&'static str),
    Controller(&'static str),
    Module(&'static str),
}

use Setting::{Controller, Disk, Module, Path};

const DEADLINE: Setting = Disk("io_deadline");
const INACCESSIBLE: Setting = Disk("inaccessible_tmo");

pub(super) struct Advice {
    pub(super) cause: &'static str,
    /// What lets the I/O go on before its limit.
    pub(super) until: &'static str,
    pub(super) change: &'static str,
    /// Those that `change` speaks of.
    pub(super) settings: &'static [Setting],
}

pub(super) fn about(wait: &Wait) -> Advice {
    match wait.reason.as_str() {
        "reconnect" => Advice {
            cause: "A connection to the target was lost, and no other path can take the I/O. The \
                    driver is trying to connect again.",
            until: "A controller has reconnected.",
            change: "Repair the network or the target; the error is under Paths. To fail I/O \
                     sooner and go on reconnecting, set fast_io_fail_tmo on every controller, or \
                     io_deadline on the disk. ctrl_loss_tmo is when a controller is given up. All \
                     are in seconds.",
            settings: &[
                Controller("fast_io_fail_tmo"),
                Controller("ctrl_loss_tmo"),
                DEADLINE,
            ],
        },
        "identify" => Advice {
            cause: "A controller is connected, but the target has not confirmed that the \
                    namespace is still the same volume: it does not answer Identify, or does not \
                    list the namespace. A Format NVM command holds the paths in the same way.",
            until: "The namespace has been identified.",
            change: "Check that the target exports the namespace to this host. To fail I/O \
                     instead, set inaccessible_tmo or io_deadline, in seconds. A command that \
                     outlasts admin_timeout, in milliseconds, makes the driver reconnect.",
            settings: &[INACCESSIBLE, DEADLINE, Controller("admin_timeout")],
        },
        "ana" => Advice {
            cause: "The target reports every connected path as inaccessible or in transition \
                    (its ANA state), as it does while a volume moves between its nodes.",
            until: "The target reports a path as accessible.",
            change: "Finish the failover on the target, or connect to the node that has the \
                     volume. To fail I/O instead, set inaccessible_tmo or io_deadline, in seconds.",
            settings: &[INACCESSIBLE, DEADLINE],
        },
        "drain" => Advice {
            cause: "The only paths that would work have been drained on this host, and the others \
                    have failed since.",
            until: "A path is undrained, or another is back.",
            change: "Write 0 to drain, of the path or of its controller. To fail I/O instead, set \
                     inaccessible_tmo or io_deadline, in seconds.",
            settings: &[Path("drain"), Controller("drain"), INACCESSIBLE, DEADLINE],
        },
        "no_path" => Advice {
            cause: "The disk's last path has been deleted. The disk is kept for a while, in case \
                    the volume is connected again.",
            until: "The volume has a path.",
            change: "Connect to the target again, with nvme connect. delayed_removal_secs is how \
                     long the disk is kept, and io_deadline fails I/O sooner.",
            settings: &[Disk("delayed_removal_secs"), DEADLINE],
        },
        "failover" => Advice {
            cause: "The target refuses the I/O with a path error on every path. The driver keeps \
                    trying them in turn, with a pause between attempts.",
            until: "A path accepts it.",
            change: "Look at the target's log: it has usually lost its own way to the storage. To \
                     fail I/O instead, set inaccessible_tmo or io_deadline, in seconds.",
            settings: &[INACCESSIBLE, DEADLINE],
        },
        "fence" => Advice {
            cause: "A connection ended while writes were unanswered. The target may still carry \
                    them out, on top of newer data. So those writes, and later ones to the same \
                    blocks, are held until it no longer can. This hold is the fence.",
            until: "The target proves, through another path, that it has stopped.",
            change: "That proof needs a second path to the same node of the target. The timer \
                     is 2 or 3 times the keep-alive timeout (kato), so a lower --keep-alive-tmo \
                     at connect shortens it. If only this host writes the volume, fencing=range \
                     lets the unanswered writes go on at once. A shorter time in fencing, or off, \
                     ends the wait but risks corrupting data.",
            settings: &[Controller("fencing"), Controller("kato")],
        },
        "retry" => Advice {
            cause: "The target has answered with an error and asked for a delay before the next \
                    attempt, or the path has no room for the command.",
            until: "An attempt succeeds.",
            change: "Look at the target's log and its load. max_retries limits the attempts, and \
                     io_deadline the time, in seconds.",
            settings: &[Module("max_retries"), DEADLINE],
        },
        "target" => Advice {
            cause: "The command has been sent and not answered. The target or its storage is \
                    slow or stuck, or the network loses packets.",
            until: "The target answers.",
            change:
                "Look at the target. If only large transfers hang, run nvmeof-top check, which \
                     tests the network for that. A lower io_timeout, in milliseconds, gives up on \
                     a command sooner. An io_deadline lowers that timeout too.",
            settings: &[Controller("io_timeout"), DEADLINE],
        },
        _ => Advice {
            cause: "The driver is newer than this program, which does not know this reason.",
            until: "Not known.",
            change: "See the driver's manual.",
            settings: &[],
        },
    }
}

/// What happens when the time is up. It goes on from "12:00:00, in 5 s,".
pub(super) fn at_limit(wait: &Wait) -> String {
    let then = match (wait.reason.as_str(), wait.limit.as_str()) {
        ("fence", "fencing") => {
            return "when the fence's timer runs out. The writes are then sent again.".into()
        }
        ("fence", _) => {
            "The fence's timer does not count until then, because packets of the old connection \
             are stuck in this host, or the target says that it still has the old controller."
        }
        (_, "ctrl_loss_tmo") => {
            "The controller is then deleted and the I/O fails, unless delayed_removal_secs keeps \
             the disk."
        }
        (_, "delayed_removal_secs") => "The disk is then removed and the I/O fails.",
        (_, "io_timeout") => {
            "The driver then aborts the command, or else reconnects, and sends it again."
        }
        (_, "fast_io_fail_tmo" | "inaccessible_tmo" | "io_deadline") => "The I/O then fails.",
        _ => "",
    };
    let text = format!("when {} runs out. {then}", wait.limit);
    text.trim_end().into()
}

pub(super) fn without_limit(wait: &Wait) -> &'static str {
    match (wait.reason.as_str(), wait.limit.as_str()) {
        ("fence", _) => {
            "Not known yet. The fence's timer is not running: the connection is still being \
             closed, or the held writes are being sent again."
        }
        (_, "max_retries") => "No set time. The I/O fails once it has used up max_retries.",
        (_, "admin_timeout") => "No set time. Each attempt to identify it may take admin_timeout.",
        ("failover", _) => {
            "No set time. If inaccessible_tmo is set, the I/O fails once both that and the \
             target's ANA transition time have passed."
        }
        _ => "None is set, so it can wait for ever.",
    }
}
