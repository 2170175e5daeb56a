# SPDX-License-Identifier: GPL-2.0
"""The Rust driver beside the C driver: under emulation, and on real hardware."""
