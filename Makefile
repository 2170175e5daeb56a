# SPDX-License-Identifier: GPL-2.0
# The commands that people run; see "make help". The module itself is described by Kbuild.

KDIR ?= /lib/modules/$(shell uname -r)/build
KSRC ?= /usr/src/linux-source-7.3.tar.xz
KERNEL ?= fast
PYTHON ?= python3
SCHEDULES ?= 1000000

version := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
testbed := PYTHONPATH=tools $(PYTHON) -m testbed

# A shell does not expand the ~ in KDIR=~/linux unless it is bash.
path = $(abspath $(patsubst ~/%,$(HOME)/%,$(1)))
kdir = $(call path,$(KDIR))
config = $(firstword $(wildcard $(kdir)/.config) $(kdir)/include/config/auto.conf)
named_output := $(if $(filter command line,$(origin O)),$(O))
output := $(call path,$(or $(named_output),build/module))

# To kbuild, O= would mean the kernel's output directory.
MAKEOVERRIDES := $(filter-out O=%,$(MAKEOVERRIDES))
MAKEFLAGS += --no-print-directory
unexport O

# Kconfig's defaults, overridden by any CONFIG_NVMEOF_* variable.
field = $(word $(1),$(subst :, ,$(2)))
options := $(shell awk -f tools/kbuild/options.awk Kconfig | grep :bool:)
comma := ,
kernel_lacks = $(shell grep -qsx 'CONFIG_$(1)=[ym]' '$(config)' || echo $(1))
lacks = $(if $(filter NVMEOF_%,$(1)),$(filter-out y,$(CONFIG_$(1))),$(call kernel_lacks,$(1)))
all_on = $(if $(strip $(foreach name,$(subst $(comma), ,$(1)),$(call lacks,$(name)))),n,y)
default = $(or $(filter y n,$(1)),$(call all_on,$(1)))
$(foreach option,$(options),\
	$(eval $(call field,1,$(option)) ?= $(call default,$(call field,3,$(option)))))
settings := $(foreach name,$(sort $(filter CONFIG_NVMEOF_%,$(.VARIABLES))),$(name)=$($(name)))

# Use the tools that built the kernel, unless told which.
kernel_has = $(shell grep -qsx 'CONFIG_$(1)=y' '$(config)' && echo y)
clang_major = $(shell sed -n 's/^CONFIG_CLANG_VERSION=\(.*\)....$$/\1/p' '$(config)')
clang_suffix = $(if $(shell command -v clang-$(clang_major)),-$(clang_major))
llvm = $(if $(shell command -v ld.lld$(clang_suffix)),$(clang_suffix))
clang = $(if $(call kernel_has,LD_IS_LLD),LLVM=$(or $(llvm),1),CC=clang$(clang_suffix))
tools_named = $(LLVM)$(filter command,$(origin CC))
toolchain = $(if $(tools_named),,$(if $(call kernel_has,CC_IS_CLANG),$(clang)))
rust_tools = $(foreach tool,RUSTC BINDGEN RUST_LIB_SRC,$(if $($(tool)),$(tool)='$($(tool))'))

# Most header packages leave out the Rust metadata, which is then made again beside the module.
has_metadata = $(wildcard $(kdir)/rust/libkernel.rmeta)
tree = $(if $(has_metadata),$(kdir),$(output)/kdir)
source = $(call path,$(KSRC))

module = M='$(CURDIR)' MO='$(output)' $(toolchain) $(rust_tools) $(settings)
kbuild = -C '$(kdir)' $(module)
kbuild_stand_ins = -C '$(kdir)' M='$(CURDIR)/drivers/stand-ins' MO='$(output)/stand-ins' \
	$(toolchain) KBUILD_EXTRA_SYMBOLS='$(output)/Module.symvers'
one_path = $(if $(word 2,$(2)),$(error kbuild cannot work with the space in $(1), "$(2)"))
stop_on = $(if $(1),$(error $(1)))

module_root = $(call path,$(or $(INSTALL_MOD_PATH),$(DESTDIR)))
file_root = $(call path,$(or $(DESTDIR),$(INSTALL_MOD_PATH)))
release = $(or $(KERNELRELEASE),$(shell cat '$(kdir)/include/config/kernel.release' 2>/dev/null))
check_roots = $(foreach name,INSTALL_MOD_PATH DESTDIR,$(call one_path,$(name),$($(name))))
check_module = $(call stop_on,$(shell tools/kbuild/check-module '$(kdir)' '$(output)'))
# kbuild skips depmod where there is no System.map, as in header packages.
depmod = $(if $(wildcard $(kdir)/System.map),,cmd_depmod='PATH=$$$$PATH:/sbin depmod -b $(module_root)/ $(release)')
modules_install = INSTALL_MOD_PATH='$(module_root)' $(depmod) modules_install
installer = RELEASE='$(release)' MODULE_ROOT='$(module_root)' MODULE_DIR='$(INSTALL_MOD_DIR)' \
	FILE_ROOT='$(file_root)' tools/install/installer

# Only what is missing gets built, so that "sudo make install" works although root may have no rustc.
built := $(filter all,$(MAKECMDGOALS)) $(if $(wildcard $(output)/nvmeof.ko),,all)

.PHONY: stand-ins install-default uninstall deb deb-kernel
.PHONY: all install dist clean help demo test test-all soak simulate bench module clippy fmt shell

all:
	$(call one_path,this directory,$(CURDIR))$(call one_path,KDIR,$(KDIR))$(call one_path,O,$(named_output))
	$(call stop_on,$(shell $(rust_tools) KSRC='$(source)' tools/kbuild/check-kernel '$(kdir)' $(settings)))
	$(if $(has_metadata),,+@$(rust_tools) tools/kbuild/rust-metadata '$(kdir)' '$(source)' '$(tree)' $(toolchain))
	@$(MAKE) -C '$(tree)' $(module) modules
	$(if $(named_output),,@cp '$(output)/nvmeof.ko' nvmeof.ko)

stand-ins: $(built)
	$(check_module)
	@$(MAKE) $(kbuild_stand_ins) modules

install: $(built)
	$(check_roots)$(check_module)
	@$(MAKE) $(kbuild) $(modules_install)

install-default: stand-ins
	$(check_roots)
	@$(installer) check '$(kdir)' '$(output)/nvmeof.ko'
	@$(MAKE) $(kbuild) $(modules_install)
	@$(MAKE) $(kbuild_stand_ins) $(modules_install)
	@$(installer) add

uninstall:
	$(check_roots)
	$(if $(release),,$(error $(kdir) is not a built kernel tree; set KDIR or KERNELRELEASE))
	@$(installer) remove

dist:
	@tools/testbed/dist nvmeof-$(version)

clean:
	rm -rf build target nvmeof.ko nvmeof-*.tar.gz
	$(if $(named_output),@$(MAKE) $(kbuild) clean)

demo:
	@tools/vm $(if $(NVMEOF_KERNEL_SOURCE),,--stock) --tool nvmeof-target -- \
		/src/tools/demo '$(or $(TRANSPORT),tcp)'

test test-all soak:
	@$(testbed) $@ $(STAGES)

simulate:
	@NVMEOF_SCHEDULES='$(SCHEDULES)' NVMEOF_SEED='$(SEED)' cargo test --release --locked \
		-p nvmeof-proto --test simulation every_schedule -- --nocapture

bench:
	@$(PYTHON) tools/bench $(BENCH)

module:
	@$(testbed) module --kernel '$(KERNEL)' $(if $(filter y,$(CONFIG_NVMEOF_KUNIT_TEST)),--kunit)

clippy deb fmt:
	@$(testbed) $@

deb-kernel:
	@$(testbed) $@ '$(RELEASE)' '$(SIGN_KEY)' '$(SIGN_CERT)'

# Taken from the environment unexpanded, so that the command's quotes and $ survive.
shell: export NVMEOF_COMMAND := $(value CMD)
unexport CMD
shell:
	@$(testbed) run --kernel '$(KERNEL)' -- bash $(if $(value CMD),-c "$$NVMEOF_COMMAND")

help:
	@echo 'For your own kernel (KDIR=its headers or build tree, O=where to build):'
	@echo '  all              build nvmeof.ko (the default)'
	@echo '  stand-ins        build the modules that load it under the C modules'"'"' names'
	@echo '  install          install nvmeof.ko alone (DESTDIR=another root)'
	@echo '  install-default  install both and a shutdown unit, replacing the C driver'
	@echo '  uninstall        undo either'
	@echo '  dist             make nvmeof-$(version).tar.gz'
	@echo '  clean            remove what was built here; the cache of test kernels stays'
	@echo
	@echo 'Options, y or n:'
	@printf '  %s\n' $(settings)
	@echo
	@echo 'With your own cargo:'
	@echo '  simulate check recovery in virtual time (SCHEDULES=$(SCHEDULES), or SEED=one)'
	@echo
	@echo 'In the build root and test VM, which are made on first use:'
	@echo '  deb      make the Debian packages in build/deb'
	@echo '  deb-kernel make one with a prebuilt module (RELEASE=uname -r, SIGN_KEY=, SIGN_CERT=)'
	@echo '  demo     mount a file system on a remote namespace (TRANSPORT=tcp|rdma)'
	@echo '  test     run the checks and quick tests (STAGES="name..." for some, STAGES=--list)'
	@echo '  test-all run those and the long tests'
	@echo '  soak     run I/O through many injected faults, and the long tests over RDMA'
	@echo '  bench    compare the cost of an I/O with the C driver (BENCH=--help)'
	@echo '  module   build the module for a test kernel (KERNEL=fast|debug|stock)'
	@echo '  clippy   lint the module and the tools'
	@echo '  fmt      format the Rust and Python sources'
	@echo '  shell    enter the build root, or run CMD="..." in it'
	@echo
	@echo 'To run anything else in the VM, see tools/vm --help.'
