# tests/fuzz/run builds these, by the rules of variants.mk.

fuzz_paths = $(wildcard $(srcdir)/tests/fuzz/*)
fuzz_files = $(filter-out $(fuzz_messages),$(fuzz_paths:$(srcdir)/%=%))
fuzz_sources = $(filter %.c,$(fuzz_files))
fuzz_messages = tests/fuzz/input.pb-c.c tests/fuzz/input.pb-c.h
CLEANFILES += $(fuzz_messages)
# File by file: a directory would bring along what was generated in its namesake of the build.
EXTRA_DIST += $(fuzz_files)

tests/fuzz/%.pb-c.c tests/fuzz/%.pb-c.h: $(srcdir)/tests/fuzz/%.proto $(schemas)
	$(AM_V_GEN)$(PROTOC) --plugin=$(PROTOC_C) -I$(srcdir) --c_out=. $<

fuzz_tidy = $(fuzz_sources:=.tidy)
tidy: $(fuzz_tidy)
$(fuzz_tidy): $(fuzz_messages)
