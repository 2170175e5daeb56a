# SPDX-License-Identifier: GPL-2.0
"""The build root, the test kernels and the VM that runs them."""
