# SPDX-License-Identifier: GPL-2.0
"""Reading frame sizes from objdump's output."""

import unittest

from testbed import frames


def function(name: str, *instructions: str) -> str:
    return f"\n0000000000000010 <{name}>:\n" + "".join(f"  10:\t{i}\n" for i in instructions)


class FramesTest(unittest.TestCase):
    def test_limit_itself_passes_and_more_fails(self) -> None:
        self.assertTrue(frames.check(function("f", "sub    $0x800,%rsp")).passed)
        result = frames.check(function("f", "ret") + function("<A as B>::g", "sub    $0x808,%rsp"))
        self.assertEqual((result.passed, result.detail), (False, "  2056 <A as B>::g"))

    def test_probed_frame_is_added_up(self) -> None:
        code = function("f", "sub    $0x1000,%rsp", "movq   $0x0,(%rsp)", "sub    $0x738,%rsp")
        self.assertEqual(frames.sizes(code), [(5944, "f")])

    def test_frames_of_separate_branches_are_not_added_up(self) -> None:
        branch = ("sub    $0x500,%rsp", "sub    $0x900,%rax", "add    $0x500,%rsp", "ret")
        self.assertEqual(frames.sizes(function("f", *branch, *branch)), [(0x500, "f")])

    def test_negative_amounts_reverse_the_operation(self) -> None:
        code = function("f", "add    $0xffffffffffffff80,%rsp", "sub    $0xffffffffffffff80,%rsp")
        self.assertEqual(frames.sizes(code), [(128, "f")])

    def test_longest_name_passes_with_its_prefix_and_a_longer_one_fails(self) -> None:
        self.assertTrue(frames.check_names(function("__pfx_" + "f" * 505)).passed)
        self.assertFalse(frames.check_names(function("f" * 506)).passed)

    def test_output_that_is_not_understood_fails(self) -> None:
        for text in ("", function("f", "subq\t$4096, %rsp")):
            self.assertFalse(frames.check(text).passed)
