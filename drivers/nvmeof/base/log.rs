// SPDX-License-Identifier: GPL-2.0

//! Log lines about one object. The kernel's own macros cannot display types of other crates.

use core::{
    fmt::Display,
    time::Duration, //
};
use kernel::prelude::*;
use kernel_ext::ratelimit::RateLimit;

/// What a line can be about. As method calls, these find it behind any pointers.
pub(crate) trait Subject: Display + Sized {
    fn log_limit(&self) -> &RateLimit;

    fn name(&self) -> &dyn Display {
        self
    }
}

/// Logs a line that starts with the name of `$object`.
macro_rules! log {
    ($print:ident, $object:expr, $($text:tt)+) => {{
        #[allow(unused_imports)]
        use $crate::base::log::Subject as _;
        ::kernel::$print!("{}", format_args!("{}: {}\n", $object.name(), format_args!($($text)+)))
    }};
}

/// As `log!`, within the rate limit of `$object`. For whatever a target or a user can repeat.
macro_rules! log_limited {
    ($print:ident, $object:expr, $($text:tt)+) => {{
        #[allow(unused_imports)]
        use $crate::base::log::Subject as _;
        if $object.log_limit().allows() {
            log!($print, $object, $($text)+);
        }
    }};
}

/// The limit for one object's lines.
pub(crate) fn rate_limit() -> impl PinInit<RateLimit> {
    RateLimit::new(30, Duration::from_secs(5))
}
