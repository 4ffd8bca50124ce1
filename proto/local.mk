# Schemas: protobuf-c for the daemon, and nanopb for clients.

schemas = proto/common.proto proto/wire.proto proto/stored.proto proto/peer.proto
daemon_messages = $(schemas:.proto=.pb-c.c) $(schemas:.proto=.pb-c.h)
client_messages = proto/common.pb.c proto/common.pb.h proto/wire.pb.c proto/wire.pb.h
BUILT_SOURCES = $(daemon_messages) $(client_messages)
CLEANFILES += $(BUILT_SOURCES)
message_inputs = $(schemas) proto/common.options proto/wire.options
EXTRA_DIST += $(message_inputs)

# Only `all` and `check` make these first. Before any other target, ask for this one.
messages: $(BUILT_SOURCES)
.PHONY: messages

if GENERATES
proto/%.pb-c.c proto/%.pb-c.h: $(srcdir)/proto/%.proto $(schemas)
	$(AM_V_GEN)$(PROTOC) --plugin=$(PROTOC_C) -I$(srcdir) --c_out=. $<

# The generator imports a package named proto, which ours must not shadow.
proto/%.pb.c proto/%.pb.h: $(srcdir)/proto/%.proto $(message_inputs)
	$(AM_V_GEN)env -u PYTHONPATH $(PROTOC) --plugin=$(PROTOC_NANOPB) -I$(srcdir) \
		--nanopb_opt=-I$(srcdir) --nanopb_out=. $<
endif
