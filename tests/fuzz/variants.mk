# Read after the Makefile by tests/fuzz/run, to compile the sources again with variant_cc into the
# directory named by variant. By libtool and a second configure, that takes much longer.

variant_objects = $(patsubst %.c,$(variant)/%.o,$(filter %.c,$(1)))

fuzz_of_daemon = config etcd identities manifests peers records requests s3 traffic
fuzz_of_client = exports formats launchers names pickles replies templates tensors tfstate
fuzz_support = $(filter-out $(patsubst %,tests/fuzz/%.c,$(fuzz_of_daemon) $(fuzz_of_client)), \
	$(fuzz_sources)) $(fuzz_messages)

$(call variant_objects,$(fuzz_sources)): | $(fuzz_messages)
$(variant)/%.o: %.c | $(BUILT_SOURCES)
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(variant_cc) $(DEFS) -I. -I$(srcdir) $(AM_CPPFLAGS) $(EPOCHD_CFLAGS) -MMD -MP \
		-c -o $@ $<

# The way through these depends on the timing of threads, and would make each run different.
fuzz/daemon/io/pool.o fuzz/daemon/files/blocks.o: \
	EPOCHD_CFLAGS += -fno-sanitize-coverage=inline-8bit-counters,pc-table

-include $(shell find $(variant) -name '*.d' 2>/dev/null)

variant_daemon = $(call variant_objects,$(libdaemon_a_SOURCES) $(libcore_a_SOURCES) \
	$(daemon_messages) $(libcommon_la_SOURCES))
variant_client = $(call variant_objects,$(libclient_la_SOURCES) $(client_messages) \
	$(libcommon_la_SOURCES))
variant_link = $(AM_V_CCLD)$(variant_cc) -pthread -o $@ $^ -Wl,--as-needed $(DAEMON_LIBS) \
	$(CORE_LIBS) $(COMMON_LIBS) $(NANOPB_LIBS) -lm

# Of an archive, a target takes only what it calls. So the first can stand in for parts of the rest.
$(variant)/support.a: $(call variant_objects,$(fuzz_support))
$(variant)/daemon.a: $(variant_daemon)
$(variant)/client.a: $(variant_client) $(call variant_objects,$(libcli_a_SOURCES))
$(variant)/%.a:
	$(AM_V_GEN)rm -f $@ && $(AR) qcT $@ $^

# Both sides have a few names alike, so each target links its own side first.
$(fuzz_of_daemon:%=$(variant)/%): $(variant)/%: $(variant)/tests/fuzz/%.o $(variant)/support.a \
		$(variant)/daemon.a $(variant)/client.a
	$(variant_link) -fsanitize=fuzzer
$(fuzz_of_client:%=$(variant)/%): $(variant)/%: $(variant)/tests/fuzz/%.o $(variant)/support.a \
		$(variant)/client.a $(variant)/daemon.a
	$(variant_link) -fsanitize=fuzzer $(fuzz_$*_flags)
fuzz_replies_flags = -Wl,--wrap=connect,--wrap=poll,--wrap=mkdir,--wrap=clock_gettime

# What the system tests look for in a build directory. Only what has threads is built again.
$(variant)/epochd: $(call variant_objects,$(epochd_SOURCES)) $(variant_daemon)
	$(variant_link)
$(variant)/charmodel: $(charmodel_OBJECTS) $(variant_client)
	$(variant_link)
$(variant)/.libs/libepochd.so: $(variant_client)
	@$(MKDIR_P) $(@D)
	$(variant_link) -shared -Wl,--version-script=$(srcdir)/client/lib/libepochd.map
variant-system: $(variant)/epochd $(variant)/charmodel $(variant)/.libs/libepochd.so epochctl \
		faults.la
	ln -sf ../epochctl $(variant) && ln -sf ../../.libs/faults.so $(variant)/.libs

.PHONY: variant-system
