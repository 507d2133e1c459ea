# Chooses the processor and the tools. `make ARCH=arm64` on x86-64 cross-compiles into build/arm64.
MACHINE := $(shell $(CC) -dumpmachine)
NATIVE_ARCH := $(if $(filter x86_64-%,$(MACHINE)),x86,$(if $(filter aarch64-%,$(MACHINE)),arm64))
ifeq ($(NATIVE_ARCH),)
$(error pyheapbpf supports x86-64 and arm64, and $(CC) builds for $(MACHINE); a port starts from user/arch)
endif

# Only the command line overrides this, because other tools put an ARCH in the environment.
ARCH := $(NATIVE_ARCH)
STRIP ?= strip
OBJCOPY ?= objcopy

ifeq ($(ARCH),$(NATIVE_ARCH))
BUILD ?= build
SYSROOT :=
else ifeq ($(ARCH),arm64)
BUILD ?= build/arm64
# The first run installs the cross compiler and downloads the libraries. SYSROOT=DIR uses other libraries.
SYSROOT := $(shell scripts/arm64-root.sh build)
$(if $(SYSROOT),,$(error cannot get the arm64 libraries))
TOOLS := aarch64-linux-gnu-
LIBRARY_DIRECTORY := $(SYSROOT)/usr/lib/aarch64-linux-gnu
CC := $(TOOLS)gcc --sysroot=$(SYSROOT) -B$(LIBRARY_DIRECTORY) -Wl,-rpath-link=$(LIBRARY_DIRECTORY)
CXX := $(TOOLS)g++
AR := $(TOOLS)ar
STRIP := $(TOOLS)strip
OBJCOPY := $(TOOLS)objcopy
PKG_CONFIG := env PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) PKG_CONFIG_LIBDIR=$(LIBRARY_DIRECTORY)/pkgconfig:$(SYSROOT)/usr/share/pkgconfig pkg-config
EMULATOR := qemu-aarch64 -L $(SYSROOT)
CLANG_TARGET := --target=aarch64-linux-gnu --sysroot=$(SYSROOT)
else
$(error cannot build ARCH=$(ARCH) with $(CC); leave ARCH out, or give ARCH=arm64 on x86-64)
endif

OTHER_ARCH := $(filter-out $(ARCH),x86 arm64)
DEBIAN_ARCH := $(ARCH:x86=amd64)
UNAME_ARCH := $(if $(filter x86,$(ARCH)),x86_64,aarch64)

LIBRARIES_x86 := capstone
SHIM_FLAGS_x86 := -fcf-protection=none
# The shim's pages are not guarded, and it cannot call libgcc's helpers for atomics.
SHIM_FLAGS_arm64 := -mbranch-protection=none -mno-outline-atomics
$(BUILD)/user/arch/arm64/machine.o: override CFLAGS += -mbranch-protection=none
