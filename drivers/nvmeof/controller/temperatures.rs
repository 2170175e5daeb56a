// SPDX-License-Identifier: GPL-2.0

//! A controller's temperatures, as a hwmon device.

use super::Controller;
use crate::{
    association::Identified,
    base::Cause,
    transport::{
        view,
        Data, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::hwmon::{
    Attribute,
    Hwmon,
    Sensors,
    CHANNELS, //
};
use nvmeof_proto::{
    command::{
        Command,
        LogRequest,
        Outcome, //
    },
    temperature::{
        from_millicelsius,
        to_millicelsius,
        HealthLog,
        Limits,
        Threshold,
        SENSORS, //
    },
};

/// Each read of a file is a command, so nothing is polled.
pub(super) struct Temperatures {
    controller: Arc<Controller>,
    limits: Limits,
    /// Which sensors had a reading at the first connect.
    is_fitted: [bool; SENSORS],
}

fn request_for(association: &Identified) -> LogRequest {
    HealthLog::request(association.identity().info.version)
}

/// Adds the device, if the controller gives its health log. It works as well without.
pub(super) fn register(controller: &Arc<Controller>, association: &Identified) {
    if !Hwmon::<Temperatures>::IS_AVAILABLE || association.identity().info.is_discovery {
        return;
    }
    let fitted = |log: &HealthLog| core::array::from_fn(|sensor| log.temperature(sensor) != 0);
    let added = association
        .read_log(request_for(association))
        .and_then(|log| {
            let sensors = Temperatures {
                controller: controller.clone(),
                limits: association.identity().temperatures,
                is_fitted: view(&log).map(fitted)?,
            };
            let parent = controller.handles.device().ok_or(Cause::CLOSED)?;
            Hwmon::register(parent.get(), sensors).map_err(Cause::system("add a hwmon device"))
        });
    match added {
        Ok(hwmon) => controller.handles.add_hwmon(hwmon),
        Err(_) if association.failure().is_some() => {}
        Err(cause) => log!(pr_info, controller, "no temperatures: {cause}"),
    }
}

impl Temperatures {
    /// Runs `command`, which fills `length` bytes. Anyone may read the files, so the wait cannot be
    /// killed: that would leave command after command in the admin queue.
    fn ask(
        &self,
        command: impl FnOnce(&Identified) -> Option<Command>,
        length: usize,
    ) -> Result<(u64, Data)> {
        let association = self.controller.recovery.live_association().ok_or(EAGAIN)?;
        let (command, data) = (
            command(&association).ok_or(EINVAL)?,
            Data::from_elem(0, length, GFP_KERNEL)?,
        );
        match association
            .admin_unkillably(command, data)
            .map_err(|cause| cause.errno())?
        {
            (Outcome::Answered(reply), data) if reply.status.is_success() => {
                Ok((reply.result, data))
            }
            _ => Err(EIO),
        }
    }

    fn health<R>(&self, f: impl FnOnce(&HealthLog) -> R) -> Result<R> {
        let command = |live: &Identified| Command::get_log_page(request_for(live));
        let (_, log) = self.ask(command, HealthLog::SIZE)?;
        view(&log).map(f).map_err(|cause| cause.errno())
    }

    fn feature(&self, command: Command) -> Result<u64> {
        Ok(self.ask(|_| Some(command), 0)?.0)
    }
}

fn threshold(channel: usize, attribute: Attribute) -> Result<Threshold> {
    Ok(Threshold {
        sensor: channel.try_into()?,
        is_under: attribute == Attribute::Min,
    })
}

impl Sensors for Temperatures {
    const NAME: &'static CStr = c"nvme";
    const LABELS: [&'static CStr; CHANNELS] = [
        c"Composite",
        c"Sensor 1",
        c"Sensor 2",
        c"Sensor 3",
        c"Sensor 4",
        c"Sensor 5",
        c"Sensor 6",
        c"Sensor 7",
        c"Sensor 8",
    ];

    fn has(&self, channel: usize, attribute: Attribute) -> bool {
        match (channel, attribute) {
            (0, Attribute::Input | Attribute::Alarm) => true,
            (0, Attribute::Min | Attribute::Max) => self.limits.warning != 0,
            (0, Attribute::Critical) => self.limits.critical != 0,
            (_, Attribute::Critical | Attribute::Alarm) => false,
            _ => self.is_fitted.get(channel) == Some(&true),
        }
    }

    fn read(&self, channel: usize, attribute: Attribute) -> Result<i64> {
        Ok(to_millicelsius(match attribute {
            Attribute::Alarm => return self.health(|log| log.has_alarm().into()),
            Attribute::Input => self.health(|log| log.temperature(channel))?,
            Attribute::Critical => self.limits.critical,
            // CAST: The threshold is the result's low 16 bits.
            Attribute::Min | Attribute::Max => {
                self.feature(threshold(channel, attribute)?.get())? as u16
            }
        }))
    }

    fn write(&self, channel: usize, attribute: Attribute, value: i64) -> Result {
        let command = threshold(channel, attribute)?.set(from_millicelsius(value));
        self.feature(command).map(drop)
    }
}
