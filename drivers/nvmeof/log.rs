// SPDX-License-Identifier: GPL-2.0

//! Log lines about one object. The kernel's own macros cannot display types of other crates.

use core::fmt::Display;

/// What a line can be about. As a method call, `name` finds it behind any pointers.
pub(crate) trait Subject: Display + Sized {
    fn name(&self) -> &dyn Display {
        self
    }
}

impl Subject for crate::controller::Controller {}
impl Subject for crate::head::Head {}
impl Subject for crate::host::Refusals {}
impl Subject for crate::path::Path {}

/// Logs a line that starts with the name of `$object`.
macro_rules! log {
    ($print:ident, $object:expr, $($text:tt)+) => {{
        use $crate::log::Subject as _;
        ::kernel::$print!("{}", format_args!("{}: {}\n", $object.name(), format_args!($($text)+)))
    }};
}

/// As `log!`, within the rate limit of `$object`. For whatever a target or a user can repeat.
macro_rules! log_limited {
    ($print:ident, $object:expr, $($text:tt)+) => {
        if $object.log_limit.allows() {
            log!($print, $object, $($text)+);
        }
    };
}

/// The limit for one object's lines.
pub(crate) fn rate_limit() -> impl pin_init::PinInit<kernel_ext::ratelimit::RateLimit> {
    kernel_ext::ratelimit::RateLimit::new(30, core::time::Duration::from_secs(5))
}
