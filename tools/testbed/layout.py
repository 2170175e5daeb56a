# SPDX-License-Identifier: GPL-2.0
"""Joining nvme-core by the layouts in the kernel's BTF, and refusing layouts that are wrong."""

from . import cache, kernels, products, switching
from .machine import Job
from .runner import Stage

# A member of core-layout.h, how far it is moved, and what the module must then say.
ALTERATIONS = (
    ("ctrl_device", "- 8", "struct nvme_ctrl has another layout"),
    ("ops", "+ 8", "struct nvme_ctrl has another layout"),
    ("class", "- 8", "struct subsys_private has another layout"),
    ("free_ctrl", "+ 8", "struct nvme_ctrl_ops has another layout"),
    ("name", "+ 8", "the class nvme expects more of a device than is known"),
)

# The headers are as a distribution would ship them: with the Rust metadata, and with no source.
BUILD = f"""
tree=$1 files=$2 release=$3 output=$4
shift 4
cp -as "$tree" /tmp/headers
rm -r /tmp/headers/drivers /tmp/headers/Makefile
cp "$tree/Makefile" /tmp/headers
install -D "$files/drivers/nvme/host/nvme-core.ko" -t "/usr/lib/modules/$release/kernel"
depmod "$release" 2>/dev/null
build() {{
    make -s -j2 KDIR=/tmp/headers KSRC=/absent O="$output" "$@" \\
        {" ".join(products.WITHOUT_DEBUG_INFO)}
}}
build
cp "$output/nvmeof.ko" "$output/core-layout.h" /result
while [ $# != 0 ]; do
    build filechk_core_layout="sed -E 's/before_$1.[0-9]+/& $2/' /result/core-layout.h"
    cp "$output/nvmeof.ko" "/result/$1.ko"
    shift 3
done
"""

LOAD_ALTERED = """
rmmod nvmeof
modprobe nvme
udevadm wait --timeout 120 /dev/nvme0n1
while [ $# != 0 ]; do
    dmesg --clear
    if insmod "$1.ko"; then exit 1; fi
    dmesg | grep -F "nvmeof: cannot join nvme-core: $3. Rebuild nvmeof"
    shift 3
done
nvme id-ctrl /dev/nvme0 | grep '^sn *: local'
"""


def run(stage: Stage) -> None:
    stock = kernels.prepare("stock")
    output = products.inside(products.module_directory(stock, "shipped"))
    words = [word for alteration in ALTERATIONS for word in alteration]
    with cache.scratch() as result, cache.scratch() as modules:
        sandbox = stock.sandbox().with_binds({"/result": result, "/usr/lib/modules": modules})
        places = (stock.inside, stock.files_inside, stock.release, output)
        if not stage.command("build", sandbox, ["sh", "-ec", BUILD, "sh", *places, *words]):
            return
        job = Job(["test-local-disk"], flavour="stock", module=result / "nvmeof.ko")
        stage.guest_ktap(switching.with_local_disk(job))
        command = ["sh", "-exc", LOAD_ALTERED, "sh", *words]
        job = Job(command, flavour="stock", module=job.module, shares=[result], directory=result)
        stage.guest_command(switching.with_local_disk(job))
