// SPDX-License-Identifier: GPL-2.0

//! The numbers that name commands, and the things that commands ask for.

/// Defines each constant with its documentation, one to a line.
macro_rules! codes {
    ($($name:ident = $value:literal, $doc:literal;)*) => {
        $(#[doc = $doc] pub const $name: u8 = $value;)*
    };
}

/// The opcode of every Fabrics command, on any queue. [`fabrics`] tells them apart.
pub const FABRICS: u8 = 0x7f;

/// Opcodes on the admin queue.
pub mod admin {
    codes! {
        GET_LOG_PAGE = 0x02, "Get Log Page.";
        IDENTIFY = 0x06, "Identify.";
        ABORT = 0x08, "Abort.";
        SET_FEATURES = 0x09, "Set Features.";
        GET_FEATURES = 0x0a, "Get Features.";
        ASYNC_EVENT_REQUEST = 0x0c, "Asynchronous Event Request.";
        NAMESPACE_MANAGEMENT = 0x0d, "Namespace Management.";
        FIRMWARE_COMMIT = 0x10, "Firmware Commit.";
        FIRMWARE_DOWNLOAD = 0x11, "Firmware Image Download.";
        NAMESPACE_ATTACHMENT = 0x15, "Namespace Attachment.";
        KEEP_ALIVE = 0x18, "Keep Alive.";
        MANAGEMENT_SEND = 0x1d, "NVMe-MI Send.";
        MANAGEMENT_RECEIVE = 0x1e, "NVMe-MI Receive.";
        CROSS_CONTROLLER_RESET = 0x38, "Cross-Controller Reset.";
        FORMAT_NVM = 0x80, "Format NVM.";
        SECURITY_SEND = 0x81, "Security Send.";
        SECURITY_RECEIVE = 0x82, "Security Receive.";
        SANITIZE = 0x84, "Sanitize.";
    }
}

/// Opcodes on I/O queues, in the NVM and zoned command sets.
pub mod nvm {
    codes! {
        FLUSH = 0x00, "Flush.";
        WRITE = 0x01, "Write.";
        READ = 0x02, "Read.";
        WRITE_UNCORRECTABLE = 0x04, "Write Uncorrectable.";
        COMPARE = 0x05, "Compare.";
        WRITE_ZEROES = 0x08, "Write Zeroes.";
        DATASET_MANAGEMENT = 0x09, "Dataset Management.";
        VERIFY = 0x0c, "Verify.";
        RESERVATION_REGISTER = 0x0d, "Reservation Register.";
        RESERVATION_REPORT = 0x0e, "Reservation Report.";
        RESERVATION_ACQUIRE = 0x11, "Reservation Acquire.";
        IO_MANAGEMENT_RECEIVE = 0x12, "I/O Management Receive.";
        RESERVATION_RELEASE = 0x15, "Reservation Release.";
        CANCEL = 0x18, "Cancel.";
        ZONE_MANAGEMENT_SEND = 0x79, "Zone Management Send.";
        ZONE_MANAGEMENT_RECEIVE = 0x7a, "Zone Management Receive.";
        ZONE_APPEND = 0x7d, "Zone Append.";
        VENDOR_START = 0x80, "The first vendor-specific opcode.";
    }
}

/// Opcodes on I/O queues, in the Key Value command set.
pub mod key_value {
    codes! {
        STORE = 0x01, "Store.";
        RETRIEVE = 0x02, "Retrieve.";
        DELETE = 0x10, "Delete.";
        EXIST = 0x14, "Exist.";
    }
}

/// Fabrics command types (FCTYPE).
pub mod fabrics {
    codes! {
        PROPERTY_SET = 0x00, "Property Set.";
        CONNECT = 0x01, "Connect.";
        PROPERTY_GET = 0x04, "Property Get.";
        AUTH_SEND = 0x05, "Authentication Send.";
        AUTH_RECEIVE = 0x06, "Authentication Receive.";
    }
}

/// What an Identify command asks for (CNS).
pub mod cns {
    codes! {
        NAMESPACE = 0x00, "Identify Namespace.";
        CONTROLLER = 0x01, "Identify Controller.";
        ACTIVE_NAMESPACES = 0x02, "The active NSIDs above the command's NSID.";
        NAMESPACE_DESCRIPTORS = 0x03, "The identifiers of a namespace.";
        COMMAND_SET_NAMESPACE = 0x05, "Identify Namespace, specific to a command set.";
        COMMAND_SET_CONTROLLER = 0x06, "Identify Controller, specific to a command set.";
        INDEPENDENT_NAMESPACE = 0x08, "Identify Namespace, independent of the command set.";
    }
}

/// Command set identifiers (CSI).
pub mod csi {
    codes! {
        NVM = 0x00, "The NVM command set.";
        KEY_VALUE = 0x01, "The Key Value command set.";
        ZONED = 0x02, "The zoned namespace command set.";
    }
}

/// Feature identifiers (FID).
pub mod feature {
    codes! {
        TEMPERATURE_THRESHOLD = 0x04, "Temperature Threshold.";
        VOLATILE_WRITE_CACHE = 0x06, "Volatile Write Cache.";
        NUMBER_OF_QUEUES = 0x07, "Number of Queues.";
        ASYNC_EVENTS = 0x0b, "Asynchronous Event Configuration.";
        AUTONOMOUS_POWER_STATES = 0x0c, "Autonomous Power State Transition.";
        HOST_MEMORY_BUFFER = 0x0d, "Host Memory Buffer.";
        TIMESTAMP = 0x0e, "Timestamp.";
        KEEP_ALIVE_TIMER = 0x0f, "Keep Alive Timer.";
        HOST_BEHAVIOR = 0x16, "Host Behavior Support.";
        FLEXIBLE_DATA_PLACEMENT = 0x1d, "Flexible Data Placement.";
    }
}

/// Log page identifiers (LID).
pub mod log {
    codes! {
        ERROR = 0x01, "Error Information.";
        SMART = 0x02, "SMART / Health Information.";
        FIRMWARE_SLOT = 0x03, "Firmware Slot Information.";
        CHANGED_NAMESPACES = 0x04, "Changed Namespace List.";
        COMMAND_EFFECTS = 0x05, "Commands Supported and Effects.";
        HOST_TELEMETRY = 0x07, "Telemetry Host-Initiated.";
        CONTROLLER_TELEMETRY = 0x08, "Telemetry Controller-Initiated.";
        ANA = 0x0c, "Asymmetric Namespace Access.";
        CROSS_CONTROLLER_RESET = 0x1e, "Cross-Controller Reset.";
        FDP_CONFIGURATIONS = 0x20, "FDP Configurations.";
        DISCOVERY = 0x70, "Discovery.";
        RESERVATION = 0x80, "Reservation Notification.";
    }
}
