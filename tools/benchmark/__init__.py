# SPDX-License-Identifier: GPL-2.0
"""Guest kernel instructions per I/O, counted under emulation."""
