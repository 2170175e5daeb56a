// SPDX-License-Identifier: GPL-2.0
/* Defines the trace events, and the shims through which Rust raises them. */

#define CREATE_TRACE_POINTS
#define CREATE_RUST_TRACE_POINTS
#include "trace.h"
