# The fuzzers. `make fuzz` runs them under libFuzzer. `make fuzz-smoke` replays fixed inputs without it.
FUZZ_SECONDS ?= 600
# For arm64 code, tests/unit/arm64/test_decoder.c takes the place of `prologues`.
FUZZERS := libraries line_tables maps objects $(if $(filter x86,$(ARCH)),prologues) recordings
FUZZ := $(BUILD)/fuzz

# For each fuzzer: its other source files in tests/fuzz (PARTS), the number of mutants in a smoke test (MUTANTS),
# libFuzzer's options (OPTIONS), and its inputs from outside tests/fuzz/inputs (SEEDS).
libraries_MUTANTS := 3000
libraries_OPTIONS := -max_len=32768
libraries_SEEDS := $(patsubst %,$(FUZZ)/seeds/%.so,dwarf4 dwarf5 packed clang)
line_tables_MUTANTS := 2000
line_tables_OPTIONS := -max_len=512
maps_PARTS := fake_process
maps_MUTANTS := 500
maps_OPTIONS := -max_len=4096 -dict=tests/fuzz/maps.dict
objects_PARTS := fake_process elf_file image edits edited_process
objects_MUTANTS := 300
objects_OPTIONS := -max_len=1024
prologues_PARTS := elf_file
prologues_MUTANTS := 1000
prologues_OPTIONS := -max_len=256
recordings_PARTS := recording_mutator
recordings_MUTANTS := 200
recordings_OPTIONS := -max_len=131072 -entropic_scale_per_exec_time=1
recordings_SEEDS := $(wildcard tests/recordings/*.pb.gz)

fuzz_objects = $(patsubst %,$(1)/tests/fuzz/%.o,fuzz_$(2) strict_glib $($(2)_PARTS))
fuzz_inputs = $(wildcard tests/fuzz/inputs/$(1)/*) $($(1)_SEEDS)
wrap = $(patsubst %,-Xlinker --wrap=%,$(1))
# GLib's own allocator would hide its blocks from ASan.
FUZZ_ENVIRONMENT := G_SLICE=always-malloc UBSAN_OPTIONS=print_stacktrace=1

# trace-cmp is off: it takes most of the time, and the comparisons that matter are inside uninstrumented libraries.
FUZZ_FLAGS = $(SANITIZE) -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp -Itests/fuzz/include
FUZZED := $(patsubst %.c,$(FUZZ)/%.o,$(filter-out $(addprefix user/,inject/% probe/% collect/% capture/% top/% cli/%),$(SOURCES))) $(PPROF).o

.PHONY: fuzz fuzz-smoke fuzz-packages
fuzz: $(addprefix fuzz/,$(FUZZERS))
fuzz-smoke: $(addprefix fuzz-smoke/,$(FUZZERS))

fuzz-packages:
	scripts/packages.sh fuzz

$(FUZZ)/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(USER_FLAGS) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

$(filter %/html.o %/svg.o,$(FUZZED)): $(EMBEDDED)
$(filter %/pprof_reader.o %/pprof_writer.o,$(FUZZED)): $(PPROF).h
$(FUZZ)/tests/fuzz/recording_mutator.o $(BUILD)/sanitized/tests/fuzz/recording_mutator.o: $(PPROF).h

dwarf4_COMPILER = $(CC) -gdwarf-4
dwarf5_COMPILER = $(CC) -gdwarf-5
packed_COMPILER = $(CC) -gdwarf-5 -gz
clang_COMPILER = $(CLANG) -gdwarf-5
fuzz/libraries fuzz-smoke/libraries: $(libraries_SEEDS)
$(FUZZ)/seeds/%.so: tests/fuzz/sample_library.c
	@mkdir -p $(@D)
	$($*_COMPILER) -O2 -shared -fPIC -nostdlib -fdebug-prefix-map=$(CURDIR)=. -o $@ $<

# The objects go into archives, so that each fuzzer links only those that it uses.
$(FUZZ)/fuzzed.a: $(FUZZED)
$(FUZZ)/sanitized.a: $(SANITIZED)
$(FUZZ)/fuzzed.a $(FUZZ)/sanitized.a:
	@mkdir -p $(@D)
	$(RM) $@
	$(AR) qcs $@ $^

define fuzzer_files
$(FUZZ)/fuzz_$(1): $(call fuzz_objects,$(FUZZ),$(1))
$(FUZZ)/replay_$(1): $(call fuzz_objects,$(BUILD)/sanitized,$(1))
endef
$(foreach name,$(FUZZERS),$(eval $(call fuzzer_files,$(name))))
$(FUZZ)/%_objects: WRAPPED := process_read g_get_monotonic_time

$(addprefix $(FUZZ)/fuzz_,$(FUZZERS)): $(FUZZ)/fuzzed.a | fuzz-packages
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer $(call wrap,$(WRAPPED)) -o $@ $(filter %.o,$^) $< $(USER_LIBS)

$(addprefix $(FUZZ)/replay_,$(FUZZERS)): $(FUZZ)/sanitized.a $(BUILD)/sanitized/tests/fuzz/replay.o
	$(CC) $(SANITIZE) $(call wrap,$(WRAPPED)) -o $@ $(filter %.o,$^) $< $(USER_LIBS)

$(FUZZ)/record_image: $(patsubst %,$(BUILD)/sanitized/tests/fuzz/%.o,record_image image) $(FUZZ)/sanitized.a
	$(CC) $(SANITIZE) $(call wrap,process_read process_read_word mem_reader_read mem_reader_word walk_drain) \
		-o $@ $^ $(USER_LIBS)

fuzz/%: $(FUZZ)/fuzz_%
	@mkdir -p $(FUZZ)/corpus/$*
	cp $(call fuzz_inputs,$*) $(FUZZ)/corpus/$*
	$(FUZZ_ENVIRONMENT) $< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ)/$*- $($*_OPTIONS) $(FUZZ)/corpus/$*

fuzz-smoke/%: $(FUZZ)/replay_%
	@$(FUZZ_ENVIRONMENT) $< $($*_MUTANTS) $(FUZZ)/$*-latest $(call fuzz_inputs,$*) || \
		{ echo "$*: failed on $(FUZZ)/$*-latest" >&2; exit 1; }
