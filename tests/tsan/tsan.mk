# The profiler built with ThreadSanitizer, for tests/collect/test_threads.py.
TSAN_FLAGS := -O1 -g -fsanitize=thread
TSAN_SYNC := $(BUILD)/tsan/tests/tsan/glib_sync.o
TSAN_WRAPS := $(shell sed -n 's/^WRAP.\([a-z_]*\),.*/-Wl,--wrap=\1/p' tests/tsan/glib_sync.c)
TSAN_OBJECTS := $(patsubst %.c,$(BUILD)/tsan/%.o,user/main.c $(SOURCES))

$(BUILD)/tsan/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(TSAN_FLAGS) -MMD -MP -c -o $@ $<

$(TSAN_OBJECTS): | $(SKELETON) $(PPROF).h
$(filter %/bpf_handle.o,$(TSAN_OBJECTS)): $(SKELETON)
$(filter %/html.o %/svg.o,$(TSAN_OBJECTS)): $(EMBEDDED)
$(filter %/linker.o,$(TSAN_OBJECTS)): $(SHIM)

$(BUILD)/tsan/pyheapbpf: $(TSAN_OBJECTS) $(PPROF).o $(TSAN_SYNC)
	$(CC) $(TSAN_FLAGS) $(TSAN_WRAPS) -o $@ $^ $(USER_LIBS)

$(BUILD)/tsan/counter: $(BUILD)/tsan/tests/tsan/counter.o $(TSAN_SYNC)
	$(CC) $(TSAN_FLAGS) $(TSAN_WRAPS) -o $@ $^ $(USER_LIBS)

test-programs: $(BUILD)/tsan/pyheapbpf $(BUILD)/tsan/counter
