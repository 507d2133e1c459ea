# The targets that install pyheapbpf and build its packages. The top-level Makefile includes this file.
PYTHON ?= python3
# This path is relative to PREFIX. If PREFIX is /usr, Debian's zsh looks in share/zsh/vendor-completions.
ZSH_COMPLETIONS ?= share/zsh/site-functions

DIST := $(BUILD)/dist
DEB := $(DIST)/pyheapbpf_$(VERSION)_$(DEBIAN_ARCH).deb
TARBALL := $(DIST)/pyheapbpf-$(VERSION)-linux-$(UNAME_ARCH).tar.gz
PLATFORMS := manylinux_2_17_$(UNAME_ARCH).manylinux2014_$(UNAME_ARCH).musllinux_1_1_$(UNAME_ARCH)
WHEEL := $(DIST)/pyheapbpf-$(VERSION)-py3-none-$(PLATFORMS).whl

UNITS := $(wildcard packaging/systemd/*)
PACKAGED := packaging/install.sh packaging/pyheapbpf.1.in $(UNITS) LICENSE CHANGELOG.md \
	$(wildcard docs/*.md docs/*/* packaging/completion/* packaging/deploy/* third_party/*/LICENSE)

STATIC := $(BUILD)/static/pyheapbpf
STATIC_OBJECTS := $(BUILD)/packaging/static/no_modules.o $(BUILD)/packaging/static/users.o
# This archive is linked after the libraries, so the linker takes from it only the symbols that they lack.
STATIC_LAST := $(BUILD)/packaging/static/elfutils_trees.ar
STATIC_LINK := -static-pie -s -Wl,--wrap=__libc_dlopen_mode,--wrap=getpwuid,--wrap=initgroups
STATIC_LIBS = -Wl,--start-group $(shell $(PKG_CONFIG) --static --libs $(LIBRARIES)) -lm -lstdc++ -Wl,--end-group

.PHONY: install uninstall dist deb static wheel library-sources check-packages

install: $(BUILD)/pyheapbpf
	packaging/install.sh $< "$(DESTDIR)$(PREFIX)" $(ZSH_COMPLETIONS)

uninstall:
	rm -rf $(patsubst %,"$(DESTDIR)$(PREFIX)/%",bin/pyheapbpf share/man/man1/pyheapbpf.1 share/doc/pyheapbpf \
		share/bash-completion/completions/pyheapbpf $(ZSH_COMPLETIONS)/_pyheapbpf \
		share/fish/vendor_completions.d/pyheapbpf.fish $(UNITS:packaging/systemd/%=lib/systemd/system/%))

dist: deb static wheel
deb: $(DEB)
static: $(TARBALL)
wheel: $(WHEEL)

$(DEB): $(BUILD)/pyheapbpf $(PACKAGED) $(wildcard packaging/deb/*)
	@mkdir -p $(@D)
	DEB_HOST_ARCH=$(DEBIAN_ARCH) STRIP=$(STRIP) SYSROOT=$(SYSROOT) packaging/deb/build.sh $< $@

# Static libraries also export their internal symbols, such as Capstone 5's `decode`. To avoid clashes, our objects
# are merged into one, in which only `main` is global.
$(STATIC).o: $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) -r -o $@ $^
	$(OBJCOPY) --keep-global-symbol=main $@

$(STATIC_LAST): %.ar: %.o
	$(AR) rcs $@ $<

# The linker warns about glibc functions that load the host's modules. static/no_modules.c stops them from doing so.
$(STATIC): $(STATIC).o $(STATIC_OBJECTS) $(STATIC_LAST)
	$(CC) $(CFLAGS) $(LDFLAGS) $(STATIC_LINK) -Wl,--trace -o $@ $(filter %.o,$^) $(STATIC_LIBS) $(STATIC_LAST) > $@.trace
	readelf --wide --program-headers --dynamic $@ > $@.headers
	@! grep -wE 'INTERP|NEEDED' $@.headers || { echo "$@ is not static" >&2; false; }

$(TARBALL): $(STATIC) $(PACKAGED) $(wildcard packaging/static/*.sh)
	@mkdir -p $(@D)
	SYSROOT=$(SYSROOT) packaging/static/build.sh $< $<.trace $@

$(WHEEL): $(TARBALL) packaging/wheel/pyheapbpf_wheel.py README.md
	$(PYTHON) -B packaging/wheel/pyheapbpf_wheel.py $< $@

library-sources: $(TARBALL)
	packaging/static/sources.sh $< $(DIST)/pyheapbpf-$(VERSION)-$(UNAME_ARCH)-library-sources.tar

test-programs: dist
tidy: $(addprefix tidy/,$(if $(SYSROOT),,$(wildcard packaging/static/*.c)))

check-packages:
	packaging/check.sh
