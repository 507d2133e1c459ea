PREFIX ?= /usr/local
CLANG ?= clang
PKG_CONFIG ?= pkg-config
PROTOC ?= protoc-c
ESBUILD ?= esbuild
# Ubuntu's bpftool on the PATH is a wrapper that insists on the running kernel's package.
BPFTOOL ?= $(firstword $(wildcard /usr/lib/linux-tools/*/bpftool /usr/sbin/bpftool) bpftool)
CFLAGS ?= -O2 -g
# CI sets this to -Werror.
WERROR ?=

VERSION := $(file <VERSION)
.DEFAULT_GOAL := all
include arch.mk

LIBRARIES := libbpf libelf libdw $(LIBRARIES_$(ARCH)) libevent_core libevent_extra glib-2.0 json-c libprotobuf-c zlib ncursesw
INCLUDES := -Iinclude -Iinclude/arch/$(ARCH)
WARNINGS := -Wall -Wextra $(WERROR)
USER_FLAGS = -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -Iuser $(INCLUDES) -fsigned-char -isystem $(BUILD)/bpf -isystem $(BUILD)/generated \
	-DSHIM_FILE='"$(SHIM)"' -DSCRIPTS_DIRECTORY='"$(SCRIPTS)"' -DVERSION='"$(VERSION)"' \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags-only-I $(LIBRARIES)))
USER_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lm -lstdc++ -pthread
BPF_FLAGS = -target bpf -mcpu=v3 -O2 -g $(WARNINGS) $(INCLUDES) -Ibpf/arch/$(ARCH) -Ivmlinux \
	$(SYSROOT:%=-isystem %/usr/include) -idirafter $(SYSROOT)/usr/include/$(shell $(CC) -print-multiarch) \
	$(shell $(PKG_CONFIG) --cflags libbpf)
# The shim has nothing to link against, and nothing relocates it.
SHIM_FLAGS = $(CLANG_TARGET) $(SHIM_FLAGS_$(ARCH)) -std=gnu11 -O2 $(WARNINGS) $(INCLUDES) \
	-ffreestanding -fPIC -mgeneral-regs-only -fno-stack-protector \
	-fno-omit-frame-pointer -momit-leaf-frame-pointer -fasynchronous-unwind-tables
SHIM_LINK := -shared -nostdlib -Wl,--no-undefined,-e,shim_entries,-z,noseparate-code,-z,norelro,-z,max-page-size=4096
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

PPROF := $(BUILD)/generated/pprof.pb-c
SOURCES := $(wildcard user/*/*.c user/arch/$(ARCH)/*.c user/collect/native/*.c user/scan/native/*.c \
	user/collect/polls/*.c user/collect/tracking/*.c user/profile/kernel/*.c user/report/browser/*.c)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,user/main.c $(SOURCES)) $(PPROF).o
SANITIZED := $(patsubst %.c,$(BUILD)/sanitized/%.o,$(SOURCES)) $(PPROF).o
UNIT_SOURCES := $(filter-out tests/unit/$(OTHER_ARCH)/%,$(wildcard tests/unit/$(if $(SYSROOT),$(ARCH),*)/*.c))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(UNIT_SOURCES))
SKELETON := $(BUILD)/bpf/capture.skel.h
SHIM := $(BUILD)/shim.so
SCRIPTS := $(BUILD)/page
# What the HTML and SVG writers embed.
EMBEDDED := $(SCRIPTS)/main.js $(SCRIPTS)/svg.js $(wildcard user/report/page/*.html user/report/page/*.css third_party/*/*)

.PHONY: all clean guest-programs test-programs unit-test page-test tidy bench vmtest
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/pyheapbpf

$(BUILD)/pyheapbpf: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/sanitized/user/main.o $(filter %/main.o %/metrics.o,$(OBJECTS) $(SANITIZED)): VERSION
$(BUILD)/user/probe/bpf_handle.o $(BUILD)/sanitized/user/probe/bpf_handle.o: $(SKELETON)

$(PPROF).c $(PPROF).h &: user/recording/pprof.proto
	@mkdir -p $(@D)
	$(PROTOC) -I$(<D) --c_out=$(@D) $<

$(PPROF).o: $(PPROF).c
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

$(filter %/pprof_reader.o %/pprof_writer.o,$(OBJECTS) $(SANITIZED)): $(PPROF).h
$(filter %/html.o %/svg.o,$(OBJECTS) $(SANITIZED)): $(EMBEDDED)

$(SCRIPTS)/%.js: user/report/page/%.ts $(wildcard user/report/page/*.ts)
	$(ESBUILD) $< --bundle --log-level=warning --outfile=$@

$(SHIM): user/inject/shim/shim.c $(wildcard user/inject/shim/*.h include/*.h include/arch/*/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(SHIM_FLAGS) $(SHIM_LINK) -o $@ $<

$(filter %/linker.o,$(OBJECTS) $(SANITIZED)): $(SHIM)

$(BUILD)/bpf/capture.bpf.o: bpf/capture.bpf.c $(wildcard bpf/*.h bpf/arch/*/*.h include/*.h vmlinux/*.h include/arch/*/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@.debug $<
	$(BPFTOOL) gen object $@ $@.debug

$(SKELETON): $(BUILD)/bpf/capture.bpf.o
	$(BPFTOOL) gen skeleton $< name capture_bpf > $@

clean:
	rm -rf $(BUILD)

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(SANITIZE) -MMD -MP -c -o $@ $<

$(BUILD)/sanitized/pyheapbpf: $(BUILD)/sanitized/user/main.o $(SANITIZED)
	$(CC) $(SANITIZE) -o $@ $^ $(USER_LIBS)

$(BUILD)/tests/%: $(BUILD)/sanitized/tests/unit/%.o $(SANITIZED)
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(USER_LIBS) -lcmocka

# The sanitizers do not run under an emulator.
$(BUILD)/tests/arm64/%: $(BUILD)/tests/unit/arm64/%.o $(filter-out %/main.o,$(OBJECTS))
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(USER_LIBS) -lcmocka -lcapstone

$(BUILD)/tests/inspect: $(BUILD)/sanitized/tests/tools/inspect.o $(SANITIZED)
	@mkdir -p $(@D)
	$(CC) $(SANITIZE) -o $@ $^ $(USER_LIBS)

# Without -fno-builtin the compiler drops a malloc whose block is never used.
$(BUILD)/tests/%.so: tests/tools/%.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) -O1 -fno-builtin -fPIC -shared -pthread -o $@ $^

$(BUILD)/tests/stress.so: tests/tools/$(ARCH)/registers.c

$(BUILD)/tests/%.so: tests/tools/%.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(WARNINGS) -O1 -fno-builtin -fPIC -shared -o $@ $<

guest-programs: all $(patsubst %,$(BUILD)/tests/%.so,native operators structures stress kill_at_ptrace)
test-programs: guest-programs $(UNIT_TESTS) $(BUILD)/sanitized/pyheapbpf $(BUILD)/tests/inspect

bench: all
	scripts/packages.sh bench
	python=$$(scripts/conda-env.sh peers python=3.11 pytorch-cpu numpy memray scalene guppy3)/bin/python && \
		"$$python" -B scripts/compare.py $(WORKLOADS) && "$$python" -B scripts/scan_benchmark.py --peers && \
		"$$python" -B scripts/own_cost.py && "$$python" -B scripts/long_runs.py --at-once 2 $(WORKLOADS)

vmtest:
	scripts/vmtest.sh

unit-test: $(UNIT_TESTS)
	@set -e; for test in $^; do $(EMULATOR) $$test; done

page-test:
	$(ESBUILD) $(wildcard tests/page/*.test.ts) --bundle --platform=node --log-level=warning \
		--outdir=$(BUILD)/tests/page --out-extension:.js=.cjs
	node --test --test-reporter=dot $(BUILD)/tests/page/*.cjs

# A cross build checks only the files that differ from those of the native one.
ARCH_SOURCES := $(wildcard user/arch/$(ARCH)/*.c tests/tools/$(ARCH)/*.c bpf/*.c user/inject/shim/*.c) $(UNIT_SOURCES)
tidy: $(addprefix tidy/,$(ARCH_SOURCES) $(if $(SYSROOT),,user/main.c $(SOURCES) $(wildcard tests/*/*.c scripts/*.c)))

# At the default of 225,000 nodes for each function, the static analyzer takes three times as long.
ANALYZER_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=50000
TIDY_FLAGS = $(CLANG_TARGET) $(USER_FLAGS)
tidy/bpf/%: TIDY_FLAGS = $(BPF_FLAGS)
tidy/user/inject/shim/%: TIDY_FLAGS = $(SHIM_FLAGS)
tidy/scripts/%: TIDY_FLAGS = $(WARNINGS) $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags python3))
tidy/%: % $(SKELETON) $(PPROF).h
	clang-tidy --quiet $< -- $(TIDY_FLAGS) $(ANALYZER_FLAGS) -fno-caret-diagnostics

include packaging/packaging.mk tests/fuzz/fuzz.mk
-include tests/tsan/tsan.mk
-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
