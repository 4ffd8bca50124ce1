ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -include config.h -I$(top_srcdir)/client/include \
	$(COMMON_CFLAGS) $(CORE_CFLAGS) $(DAEMON_CFLAGS) $(NANOPB_CFLAGS)
AM_CFLAGS = $(EPOCHD_CFLAGS) $(SANITIZER_CFLAGS)

bin_PROGRAMS =
# libtool doubles the time to compile, so only what goes into the shared library uses it.
noinst_LTLIBRARIES =
noinst_LIBRARIES =
# Not "r", since some objects have the same name.
ARFLAGS = qc
check_PROGRAMS =
check_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = daemon/layers.txt client/lib/layers.txt client/cli/layers.txt \
	bootstrap debian docs README.md NEWS.md CONTRIBUTING.md .clang-format .clang-tidy ruff.toml \
	pyproject.toml packaging client/python/pyproject.toml client/python/epochd kubernetes \
	tests/kubernetes tests/lint tests/packages

# One make, with no recursion. Each part lists its own files.
include proto/local.mk
include common/local.mk
include daemon/core/local.mk
include daemon/store/local.mk
include daemon/local.mk
include client/lib/local.mk
include client/cli/local.mk
include client/examples/local.mk
include systemd/local.mk
include docs/man/local.mk
include tests/local.mk
include tests/compat/local.mk
include tests/sim/local.mk
include tests/fuzz/local.mk

# Every C file, with the flags that it is built with. `make -j tidy` checks several at once.
tidy_sources = $(filter %.c,$(DIST_SOURCES))
tidy: $(tidy_sources:=.tidy)
%.c.tidy: $(BUILT_SOURCES)
	@clang-tidy --quiet $(srcdir)/$*.c -- -std=c11 -isystem . -I$(srcdir) $(AM_CPPFLAGS) 2>&1 | \
		{ ! grep -v 'warnings\? generated\.$$'; }

# The Debian packages: from the tarball, which leaves the source tree alone, and with Debian's own
# tools, whichever Python comes first in PATH.
packages: dist
	rm -rf packages && mkdir packages && tar -C packages -xf $(distdir).tar.gz
	cd packages/$(distdir) && env -u MAKEFLAGS -u MAKELEVEL PATH=/usr/sbin:/usr/bin CC='$(CC)' \
		dpkg-buildpackage --no-sign

.PHONY: tidy packages

clean-local:
	rm -rf pycache packages releases

# The tarball has these in generated/, so that it builds without the generators. configure checks
# the sums of their inputs.
generated = $(daemon_messages) $(client_messages) $(man_pages)

if !GENERATES
$(generated): %: $(srcdir)/generated/%
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $< >$@
endif

dist-hook: $(generated)
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
	$(MKDIR_P) $(distdir)/generated && cp --parents $(generated) $(distdir)/generated
	cd $(distdir) && sha256sum $(message_inputs) $(man_inputs) >generated/inputs.sha256
