# SPDX-License-Identifier: GPL-2.0
"""Each rule of the layers stage passes a good crate and finds what it should in a bad one."""

import unittest
from itertools import pairwise

from testbed import layers
from testbed.crates import Crate

DRIVER = {
    "nvmeof.rs": "".join(f"mod {name};" for name in layers.LAYERS) + "fn now() { uapi::start() }",
    **{f"{name}.rs": "" for name in layers.LAYERS},
    "base.rs": "pub(crate) struct Cause; impl Cause {}",
    "multipath.rs": "mod head; mod io; pub(crate) use self::head::Head;",
    "multipath/head.rs": "pub(crate) struct Head<T>(T);",
    "multipath/io.rs": "",
}


def driver(file: str, text: str) -> Crate:
    return Crate("nvmeof.rs", DRIVER | {file: DRIVER[file] + text})


def library(root: str, **modules: str) -> Crate:
    files = {f"{name.replace('__', '/')}.rs": text for name, text in modules.items()}
    return Crate("lib.rs", {"lib.rs": root, **files})


class DriverTest(unittest.TestCase):
    def test_paths_down_and_within_a_folder_pass(self) -> None:
        for text in (
            "use crate::{base::Cause, transport::{self, Queue}};",
            "use super::head::Head; use crate::multipath::Head as H; use super::super::base;",
            "mod tests { use super::super::head; }",
            "pub(in crate::multipath) fn f() {} pub(crate) struct S; pub(super) struct T;",
            '// crate::uapi\n/* crate::uapi */ const S: &str = "\\" crate::uapi";',
            "use kernel_ext::rdma::QueuePair;",
        ):
            self.assertEqual(list(layers.upward_paths(driver("multipath/io.rs", text))), [], text)

    def test_paths_up_or_sideways_fail(self) -> None:
        for text in (
            "use crate::controller::Controller;",
            "use crate::tcp;",
            "use crate::{\n    base::Cause,\n    association::{\n        Fence, //\n    },\n};",
            "use super::{head::Head, super::rdma::Queue as Q};",
            "use super::super::uapi::*;",
            "use crate::*;",
            "fn f() { crate::now(); }",
            "fn f<'a>(x: &'a crate::uapi::Session) -> char { '\"' }",
            'fn f() { let _ = \'"\'; crate::uapi::start::<u8>(""); }',
            "macro_rules! m { () => { $crate::uapi::start() } }",
            "mod tests { fn f() {} } use super::super::uapi;",
        ):
            found = list(layers.upward_paths(driver("multipath/io.rs", text)))
            self.assertEqual(len(found), 1, text)

    def test_each_layer_may_name_only_lower_ones(self) -> None:
        def may_name(user: str, used: str) -> bool:
            return not list(layers.upward_paths(driver(f"{user}.rs", f"use super::{used};")))

        allowed = {name for name in layers.LAYERS if may_name("rdma", name)}
        self.assertEqual(allowed, {"base", "transport", "rdma"})
        order = ["base", "transport", "multipath", "association", "controller", "uapi"]
        for lower, higher in pairwise(order):
            self.assertEqual((may_name(higher, lower), may_name(lower, higher)), (True, False))

    def test_violation_says_where(self) -> None:
        found = layers.upward_paths(driver("tcp.rs", "use crate::{\n    base,\n    uapi::X,\n};"))
        self.assertEqual(list(found), ["tcp.rs:3: crate::uapi::X is not below tcp"])

    def test_file_outside_the_folders_fails(self) -> None:
        self.assertEqual(list(layers.stray_files(DRIVER)), [])
        self.assertEqual(len(list(layers.stray_files(["io.rs", "head/call.rs", "trace.c"]))), 3)

    def test_impl_in_its_folder_or_of_a_trait_passes(self) -> None:
        for file, text in (
            ("multipath/io.rs", "use super::Head; impl<T> Head<T> {}"),
            ("uapi.rs", "use crate::multipath::Head; impl<T> Show for Head<T> {}"),
            ("uapi.rs", "use crate::base::Cause; fn f(_: impl Cause) -> impl Cause {}"),
            ("uapi.rs", "struct Head; impl Head {}"),
        ):
            self.assertEqual(list(layers.foreign_impls(driver(file, text))), [], text)

    def test_impl_in_another_folder_fails(self) -> None:
        for text in (
            "use crate::multipath::Head; impl<T: for<'a> Fn(&'a u8) -> u8> Head<T> {}",
            "use crate::multipath::Head as Disk; #[cfg(X)] impl<T> Disk<T> where T: Send {}",
            "use crate::multipath; impl multipath::Head<u8> {}",
            "use crate::multipath::*; impl Head<u8> {}",
            "impl crate::base::Cause {}",
        ):
            self.assertEqual(len(list(layers.foreign_impls(driver("uapi.rs", text)))), 1, text)


class LibraryTest(unittest.TestCase):
    def cycles(self, parent: str = "", bio: str = "", disk: str = "", user: str = "") -> list[str]:
        crate = library(
            "use ext_bindings as bindings; pub mod block; pub mod user;",
            block="mod bio; mod disk; pub use self::{bio::Bio, disk::Disk};" + parent,
            block__bio="use crate::bindings; pub struct Bio;" + bio,
            block__disk="pub struct Disk;" + disk,
            user="pub struct Buffer;" + user,
        )
        return [cycle.splitlines()[0] for cycle in layers.cycles(crate)]

    def test_parent_that_only_reexports_is_no_cycle(self) -> None:
        self.assertEqual(self.cycles(bio="use super::{Disk, SHIFT};", disk="use super::SHIFT;"), [])

    def test_siblings_that_name_each_other_fail(self) -> None:
        for disk in ("use super::Bio;", "use super::bio;", "use super::*; fn f(_: Bio) {}"):
            (cycle,) = self.cycles(bio="use crate::block::Disk;", disk=disk)
            self.assertEqual(set(cycle.split(" -> ")), {"block::bio", "block::disk"})

    def test_parent_that_uses_a_child_that_uses_it_fails(self) -> None:
        self.assertEqual(len(self.cycles(parent="fn f(_: Bio) {}", bio="use super::f;")), 1)

    def test_folders_that_name_each_other_fail(self) -> None:
        (cycle,) = self.cycles(bio="use crate::user::Buffer;", user="use crate::block::Disk;")
        self.assertEqual(set(cycle.split(" -> ")), {"block", "user"})

    def test_only_tls_may_name_nvme(self) -> None:
        text = "use crate::{bindings, nvme::Key};"
        crate = library("mod net; mod nvme;", nvme=text, net="mod tls;" + text, net__tls=text)
        self.assertEqual(list(layers.users_of_nvme(crate)), ["net.rs:1: crate::nvme::Key"])

    def test_only_reexports_may_name_host(self) -> None:
        def users(zoned: str) -> list[str]:
            root = "pub mod host; pub mod zoned; pub use host::retry;"
            host = "pub mod retry { use crate::{host, zoned}; pub struct Rules; }"
            return list(layers.users_of_host(library(root, host=host, zoned=zoned)))

        self.assertEqual(users("pub use crate::host::retry::Rules;"), [])
        for text in (
            "use crate::host::retry;",
            "use crate::retry::Rules;",
            "pub use crate::host::retry::Rules; fn f(_: Rules) {}",
        ):
            self.assertEqual(len(users(text)), 1, text)
