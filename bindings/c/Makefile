# Builds and installs the C library on Linux: `make`, then `make install [PREFIX=...] [DESTDIR=...]`.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../../target
LIBRARY ?= $(CARGO_TARGET_DIR)/release/libclflow_c.so

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# As in build.rs: the major and minor version.
SONAME := libclflow.so.$(basename $(VERSION))

.PHONY: all install uninstall header

all:
	$(CARGO) build --locked --release --package clflow-c

# Once the library is built this needs no Cargo, so that it works under sudo.
$(LIBRARY):
	$(MAKE) all

install: $(LIBRARY)
	install -D -m 644 include/clflow.h "$(DESTDIR)$(PREFIX)/include/clflow.h"
	install -D -m 755 "$(LIBRARY)" "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libclflow.so"
	mkdir -p "$(DESTDIR)$(LIBDIR)/pkgconfig"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(VERSION)|' clflow.pc.in \
		>"$(DESTDIR)$(LIBDIR)/pkgconfig/clflow.pc"

uninstall:
	rm -f "$(DESTDIR)$(PREFIX)/include/clflow.h" "$(DESTDIR)$(LIBDIR)/pkgconfig/clflow.pc"
	rm -f "$(DESTDIR)$(LIBDIR)/$(SONAME)" "$(DESTDIR)$(LIBDIR)/libclflow.so"

# Writes include/clflow.h again, after a change to src/.
header:
	CLFLOW_WRITE_HEADER=1 $(CARGO) test --package clflow-c --test header
