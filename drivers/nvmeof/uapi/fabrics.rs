// SPDX-License-Identifier: GPL-2.0

//! `/dev/nvme-fabrics`: write options to connect, and read back which controller that made.

use super::{
    host::Host,
    names,
    transports, //
};
use crate::{
    association::Config,
    base::Cause,
    controller::Controller, //
};
use kernel::{
    fs::{
        File,
        Kiocb, //
    },
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    miscdevice::{
        MiscDevice,
        MiscDeviceRegistration, //
    },
    prelude::*,
    str::CString,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
};
use kernel_ext::{
    nvme::params,
    secret::Wiped, //
};
use nvmeof_proto::options::{
    ConnectOptions,
    OptionError,
    Secrets,
    MAX_REQUEST,
    SUPPORTED_OPTIONS, //
};

#[derive(Clone, Copy)]
enum Progress {
    Unused,
    Connecting,
    Connected { instance: u32, id: u16 },
}

/// One open file, which can make one controller.
#[pin_data]
pub(crate) struct Session {
    host: Arc<Host>,
    #[pin]
    progress: Mutex<Progress>,
}

impl Session {
    /// The options are large, so they leave the stack before the connect begins.
    #[inline(never)]
    fn parse<'a>(&self, request: &'a [u8]) -> Result<(KBox<ConnectOptions>, Secrets<'a>), Cause> {
        let room = KBox::new_uninit(GFP_KERNEL)?;
        match ConnectOptions::parse_apart(request, &self.host.controllers.default_identity) {
            Ok((options, secrets)) => Ok((room.write(options), secrets)),
            Err(error) => Err(Cause::Options(error)),
        }
    }

    fn read_request(from: &mut IovIterSource<'_>) -> Result<Wiped, Cause> {
        if from.len() > MAX_REQUEST {
            return Err(Cause::Options(OptionError::RequestTooLong));
        }
        let mut request = Wiped::zeroed(from.len())?;
        if from.copy_from_iter(&mut request) != request.len() {
            return Err(Cause::System("read the request", EFAULT));
        }
        Ok(request)
    }

    fn connect(&self, request: &[u8]) -> Result<Progress, Cause> {
        let (options, secrets) = self.parse(request)?;
        names::load_stand_in(options.transport);
        params::follow_core().map_err(Cause::system("read the parameters of nvme_core"))?;
        let transport = transports::select(&options)?;
        let config = Config::new(options, secrets, transport, &self.host.workqueues)?;
        let controller = Controller::connect(&self.host.controllers, config)?;
        Ok(Progress::Connected {
            instance: controller.state.instance(),
            id: controller
                .recovery
                .identity()
                .map_or(0, |found| found.info.id),
        })
    }
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = Pin<KBox<Self>>;

    fn open(_file: &File, _device: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        let session = try_pin_init!(Self {
            host: Host::get()?,
            progress <- new_mutex!(Progress::Unused),
        });
        KBox::try_pin_init(session, GFP_KERNEL)
    }

    fn write_iter(call: Kiocb<'_, Self::Ptr>, from: &mut IovIterSource<'_>) -> Result<usize> {
        let (session, length) = (call.file(), from.len());
        match &mut *session.progress.lock() {
            progress @ Progress::Unused => *progress = Progress::Connecting,
            _ => return Err(EINVAL),
        }
        let request = Self::read_request(from);
        let request = request.as_deref().map_err(|cause| *cause);
        let connected = request.and_then(|request| session.connect(request));
        *session.progress.lock() = connected.unwrap_or(Progress::Unused);
        connected.map(|_| length).map_err(|cause| {
            // The controller has taken the options with it.
            let parsed = request.and_then(|request| session.parse(request)).ok();
            session
                .host
                .report_refusal(cause, parsed.as_ref().map(|(options, _)| &**options));
            cause.errno()
        })
    }

    fn read_iter(mut call: Kiocb<'_, Self::Ptr>, to: &mut IovIterDest<'_>) -> Result<usize> {
        let progress = *call.file().progress.lock();
        let text = match progress {
            Progress::Connected { instance, id } => {
                CString::try_from_fmt(fmt!("instance={instance},cntlid={id}\n"))
            }
            _ => CString::try_from_fmt(fmt!("instance=-1,cntlid=-1,{SUPPORTED_OPTIONS}\n")),
        }?;
        to.simple_read_from_buffer(call.ki_pos_mut(), text.to_bytes())
    }
}
