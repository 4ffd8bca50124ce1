# tests/fuzz/run builds these, by the rules of variants.mk.

EXTRA_DIST += tests/fuzz

fuzz_sources = $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/fuzz/*.c))
fuzz_messages = tests/fuzz/input.pb-c.c tests/fuzz/input.pb-c.h
CLEANFILES += $(fuzz_messages)

tests/fuzz/%.pb-c.c tests/fuzz/%.pb-c.h: $(srcdir)/tests/fuzz/%.proto $(schemas)
	$(AM_V_GEN)$(PROTOC) --plugin=$(PROTOC_C) -I$(srcdir) --c_out=. $<

fuzz_tidy = $(fuzz_sources:=.tidy)
tidy: $(fuzz_tidy)
$(fuzz_tidy): $(fuzz_messages)
