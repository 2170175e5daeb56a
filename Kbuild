# SPDX-License-Identifier: GPL-2.0
# One module from four crates and the C shims. Run it through the Makefile, which checks the
# kernel's options and sets ours.

bindings   := rust/bindings/lib.o
kernel_ext := rust/kernel_ext/lib.o
proto      := rust/proto/lib.o
driver     := drivers/nvmeof/nvmeof.o

obj-m    := nvmeof.o
nvmeof-y := $(driver) $(kernel_ext) $(proto) $(bindings)
nvmeof-y += rust/helpers/helpers.o rust/helpers/nvmeof/params.o rust/helpers/nvmeof/trace.o

options := $(foreach v,$(filter CONFIG_NVMEOF_%,$(.VARIABLES)),$(if $(filter y,$($(v))),$(v)))
rustflags-y += $(addprefix --cfg ,$(options)) -L $(obj)/rust
ccflags-y   += $(addprefix -D,$(options)) -I$(src)/rust/helpers
# User-Mode Linux builds Rust as PIE, whose GOT its module loader lacks. This is how it builds C.
rustflags-$(CONFIG_UML) += -Crelocation-model=static -Ccode-model=large
# The tracing macros include trace.h again, by its name alone.
CFLAGS_rust/helpers/nvmeof/trace.o := -I$(src)/rust/helpers/nvmeof

core := rust/helpers/nvmeof/nvme_core.o
nvmeof-$(CONFIG_NVMEOF_SHARE_CORE) += $(core)

# Whether the kernel was built with tools/install/nvme-core.patch.
ifneq ($(shell grep -sw nvme_shared_names $(objtree)/Module.symvers),)
CFLAGS_$(core) := -DHAVE_NVME_SHARED_NAMES
else
CFLAGS_$(core) := -I$(obj)
$(obj)/$(core): $(obj)/core-layout.h
endif

filechk_core_layout = $(src)/tools/kbuild/core-layout $(abspath $(objtree) $(srctree))
$(obj)/core-layout.h: FORCE
	$(call filechk,core_layout)
clean-files += core-layout.h

# Each library crate leaves its metadata where the crates above it look.
library = --crate-name $(1) --emit=metadata=$(obj)/rust/lib$(1).rmeta

generated := rust/bindings/generated.rs

RUSTFLAGS_$(bindings)   := $(call library,ext_bindings)
RUSTFLAGS_$(proto)      := $(call library,nvmeof_proto)
RUSTFLAGS_$(kernel_ext) := $(call library,kernel_ext) --extern ext_bindings
RUSTFLAGS_$(driver)     := --extern kernel_ext --extern nvmeof_proto

$(obj)/$(bindings): export NVMEOF_BINDINGS := $(abspath $(obj)/$(generated))
$(obj)/$(bindings): $(obj)/$(generated)
$(obj)/$(kernel_ext): $(obj)/$(bindings)
$(obj)/$(driver): $(obj)/$(kernel_ext) $(obj)/$(proto)

targets     += $(generated)
clean-files += $(foreach crate,ext_bindings nvmeof_proto kernel_ext,rust/lib$(crate).rmeta)

# libclang parses the headers even for a kernel built by gcc. It then gets only the flags that
# decide what the preprocessor sees and how structures are laid out.
ifdef CONFIG_CC_IS_CLANG
bindgen_cflags = $(filter-out $(CC_FLAGS_LTO),$(c_flags))
else
bindgen_target_x86   := x86_64-linux-gnu
bindgen_target_arm64 := aarch64-linux-gnu
bindgen_cflags = $(filter-out -m% -f% -W% -g% -pg --param% asan-%,$(c_flags)) \
	$(filter -Wp% -fshort-wchar -funsigned-char -fms-extensions -m64 -mfentry,$(c_flags)) \
	-w --target=$(or $(bindgen_target_$(SRCARCH)),$(shell $(CC) -dumpmachine))
endif

# bindgen drops an anonymous member that has a tag, as socket_lock_t has, and so must not look
# inside. rust/bindings/layout.rs would catch another such type.
uncommented = $(shell sed '/^\#/d' $(1))

quiet_cmd_ext_bindgen = BINDGEN $@
      cmd_ext_bindgen = mkdir -p $(@D); $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core \
	--ctypes-prefix ffi --with-derive-default --no-layout-tests --no-debug '.*' \
	--no-doc-comments --no-prepend-enum-name --formatter none --opaque-type socket_lock_t \
	--opaque-type ib_device \
	$(foreach item,$(call uncommented,$(src)/rust/bindings/allowlist),--allowlist-item '$(item)') \
	$(shell sed -nE "s/^(--(opaque|blocklist)-type) (.*)/\1 '\3'/p" $(srctree)/rust/bindgen_parameters) \
	-- $(bindgen_cflags) -fno-builtin -D__BINDGEN__ -DMODULE; \
	sed -i 's/pub const EXT_CONST_/pub const /g' $@

$(obj)/$(generated): $(src)/rust/bindings/bindings.h $(src)/rust/bindings/allowlist FORCE
	$(call if_changed_dep,ext_bindgen)
