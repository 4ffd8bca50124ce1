ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -include config.h -I$(top_srcdir)/client/include \
	$(PROTO_CFLAGS) $(CORE_CFLAGS) $(DAEMON_CFLAGS)
AM_CFLAGS = $(EPOCHD_CFLAGS) $(SANITIZER_CFLAGS)

bin_PROGRAMS = epochd epochctl
lib_LTLIBRARIES = libepochd.la
include_HEADERS = client/include/epochd.h
noinst_LTLIBRARIES = libproto.la libcore.la libdaemon.la libclient.la

# Schemas: protobuf-c for the daemon, and nanopb for clients.

schemas = proto/common.proto proto/wire.proto proto/stored.proto proto/peer.proto
daemon_messages = $(schemas:.proto=.pb-c.c) $(schemas:.proto=.pb-c.h)
client_messages = proto/common.pb.c proto/common.pb.h proto/wire.pb.c proto/wire.pb.h
BUILT_SOURCES = $(daemon_messages) $(client_messages)

proto/%.pb-c.c proto/%.pb-c.h: $(srcdir)/proto/%.proto $(schemas)
	$(AM_V_GEN)$(PROTOC) --plugin=$(PROTOC_C) -I$(srcdir) --c_out=. $<

# The generator imports a package named proto, which ours must not shadow.
proto/%.pb.c proto/%.pb.h: $(srcdir)/proto/%.proto $(schemas) proto/common.options proto/wire.options
	$(AM_V_GEN)env -u PYTHONPATH $(PROTOC) --plugin=$(PROTOC_NANOPB) -I$(srcdir) \
		--nanopb_opt=-I$(srcdir) --nanopb_out=. $<

libproto_la_SOURCES = \
	proto/address.c \
	proto/address.h \
	proto/clock.h \
	proto/dial.c \
	proto/dial.h \
	proto/error.c \
	proto/error.h \
	proto/io.c \
	proto/io.h \
	proto/key.c \
	proto/key.h \
	proto/limits.h \
	proto/mapping.c \
	proto/mapping.h \
	proto/parallel.c \
	proto/parallel.h \
	proto/protocol.h \
	proto/rules.c \
	proto/rules.h \
	proto/scope.h \
	proto/text.c \
	proto/text.h \
	proto/tls.c \
	proto/tls.h
libproto_la_LIBADD = $(PROTO_LIBS)

# The daemon. Its core links without libuv or SQLite, which keeps it free of I/O.

libcore_la_SOURCES = \
	daemon/core/bitset.h \
	daemon/core/change.c \
	daemon/core/change.h \
	daemon/core/checksum.h \
	daemon/core/choice.c \
	daemon/core/choice.h \
	daemon/core/cluster/amend.c \
	daemon/core/cluster/amend.h \
	daemon/core/cluster/archive.c \
	daemon/core/cluster/archive.h \
	daemon/core/cluster/drain.c \
	daemon/core/cluster/drain.h \
	daemon/core/cluster/enrolment.c \
	daemon/core/cluster/enrolment.h \
	daemon/core/cluster/errand.c \
	daemon/core/cluster/errand.h \
	daemon/core/cluster/placement.c \
	daemon/core/cluster/placement.h \
	daemon/core/cluster/rebuild.c \
	daemon/core/cluster/rebuild.h \
	daemon/core/cluster/repair.c \
	daemon/core/cluster/repair.h \
	daemon/core/cluster/roster.c \
	daemon/core/cluster/roster.h \
	daemon/core/cluster/salvage.c \
	daemon/core/cluster/salvage.h \
	daemon/core/cluster/spread.c \
	daemon/core/cluster/spread.h \
	daemon/core/coordinator/attempt.c \
	daemon/core/coordinator/attempt.h \
	daemon/core/coordinator/ballot.c \
	daemon/core/coordinator/ballot.h \
	daemon/core/coordinator/call.c \
	daemon/core/coordinator/call.h \
	daemon/core/coordinator/claim.c \
	daemon/core/coordinator/claim.h \
	daemon/core/coordinator/coordinator.c \
	daemon/core/coordinator/coordinator.h \
	daemon/core/coordinator/muster.c \
	daemon/core/coordinator/muster.h \
	daemon/core/coordinator/petition.c \
	daemon/core/coordinator/petition.h \
	daemon/core/coordinator/presence.c \
	daemon/core/coordinator/presence.h \
	daemon/core/coordinator/reject.c \
	daemon/core/coordinator/reject.h \
	daemon/core/coordinator/relay.c \
	daemon/core/coordinator/relay.h \
	daemon/core/coordinator/roll.c \
	daemon/core/coordinator/roll.h \
	daemon/core/coordinator/save.c \
	daemon/core/coordinator/save.h \
	daemon/core/coordinator/tries.c \
	daemon/core/coordinator/tries.h \
	daemon/core/copies.c \
	daemon/core/copies.h \
	daemon/core/core.c \
	daemon/core/core.h \
	daemon/core/layout.c \
	daemon/core/layout.h \
	daemon/core/ledger.c \
	daemon/core/ledger.h \
	daemon/core/list.h \
	daemon/core/memory.c \
	daemon/core/memory.h \
	daemon/core/message.c \
	daemon/core/message.h \
	daemon/core/node/audit.c \
	daemon/core/node/audit.h \
	daemon/core/node/batch.c \
	daemon/core/node/batch.h \
	daemon/core/node/collective.c \
	daemon/core/node/collective.h \
	daemon/core/node/crew.c \
	daemon/core/node/crew.h \
	daemon/core/node/curation.c \
	daemon/core/node/curation.h \
	daemon/core/node/gate.c \
	daemon/core/node/gate.h \
	daemon/core/node/handover.c \
	daemon/core/node/handover.h \
	daemon/core/node/held.c \
	daemon/core/node/held.h \
	daemon/core/node/hold.c \
	daemon/core/node/hold.h \
	daemon/core/node/inspect.c \
	daemon/core/node/inspect.h \
	daemon/core/node/join.c \
	daemon/core/node/join.h \
	daemon/core/node/loan.c \
	daemon/core/node/loan.h \
	daemon/core/node/node.c \
	daemon/core/node/node.h \
	daemon/core/node/order.c \
	daemon/core/node/order.h \
	daemon/core/node/plea.c \
	daemon/core/node/plea.h \
	daemon/core/node/reading.c \
	daemon/core/node/reading.h \
	daemon/core/node/request.c \
	daemon/core/node/session.c \
	daemon/core/node/session.h \
	daemon/core/node/shelf.c \
	daemon/core/node/shelf.h \
	daemon/core/node/slots.c \
	daemon/core/node/slots.h \
	daemon/core/node/supply.c \
	daemon/core/node/supply.h \
	daemon/core/node/tidy.c \
	daemon/core/node/tidy.h \
	daemon/core/node/upkeep.c \
	daemon/core/node/upkeep.h \
	daemon/core/query.c \
	daemon/core/query.h \
	daemon/core/retention.c \
	daemon/core/retention.h \
	daemon/core/state.c \
	daemon/core/state.h \
	daemon/core/task.h
nodist_libcore_la_SOURCES = $(daemon_messages)
libcore_la_LIBADD = libproto.la $(CORE_LIBS)

libdaemon_la_SOURCES = \
	daemon/catalog/catalog.c \
	daemon/catalog/catalog.h \
	daemon/catalog/database.c \
	daemon/catalog/database.h \
	daemon/catalog/embedded.c \
	daemon/catalog/etcd.c \
	daemon/catalog/gateway.c \
	daemon/catalog/gateway.h \
	daemon/catalog/remote.c \
	daemon/catalog/server.c \
	daemon/catalog/server.h \
	daemon/config.c \
	daemon/config.h \
	daemon/config_file.c \
	daemon/lock.c \
	daemon/lock.h \
	daemon/log.c \
	daemon/log.h \
	daemon/loop.h \
	daemon/net/calls.c \
	daemon/net/calls.h \
	daemon/net/clients.c \
	daemon/net/clients.h \
	daemon/net/connection.c \
	daemon/net/connection.h \
	daemon/net/links.c \
	daemon/net/links.h \
	daemon/net/listener.c \
	daemon/net/listener.h \
	daemon/net/port.c \
	daemon/net/port.h \
	daemon/net/stream.c \
	daemon/net/stream.h \
	daemon/net/transfer.c \
	daemon/net/transfer.h \
	daemon/network.c \
	daemon/network.h \
	daemon/pool.c \
	daemon/pool.h \
	daemon/runtime.c \
	daemon/runtime.h \
	daemon/store/blocks.c \
	daemon/store/blocks.h \
	daemon/store/checkpoints.c \
	daemon/store/fs.c \
	daemon/store/fs.h \
	daemon/store/identity.c \
	daemon/store/internal.h \
	daemon/store/marks.c \
	daemon/store/part.h \
	daemon/store/read.c \
	daemon/store/receive.c \
	daemon/store/slot.c \
	daemon/store/store.c \
	daemon/store/store.h \
	daemon/store/survey.c \
	daemon/store/take.c \
	daemon/store/users.c \
	daemon/store/walk.c \
	daemon/store/walk.h \
	daemon/store/write.c \
	daemon/throttle.c \
	daemon/throttle.h
libdaemon_la_LIBADD = libcore.la $(DAEMON_LIBS)

epochd_SOURCES = daemon/main.c
epochd_LDADD = libdaemon.la

# Clients.

libclient_la_SOURCES = \
	client/lib/api.c \
	client/lib/api.h \
	client/lib/backup.c \
	client/lib/cadence.c \
	client/lib/cadence.h \
	client/lib/channel.c \
	client/lib/channel.h \
	client/lib/checkpoint.c \
	client/lib/checkpoint.h \
	client/lib/client.c \
	client/lib/client.h \
	client/lib/contents.c \
	client/lib/cuda.c \
	client/lib/cuda.h \
	client/lib/files.c \
	client/lib/files.h \
	client/lib/heartbeat.c \
	client/lib/heartbeat.h \
	client/lib/image.c \
	client/lib/image.h \
	client/lib/job.c \
	client/lib/job.h \
	client/lib/join.c \
	client/lib/launcher.c \
	client/lib/launcher.h \
	client/lib/moment.c \
	client/lib/number.c \
	client/lib/number.h \
	client/lib/output.c \
	client/lib/overlap.c \
	client/lib/overlap.h \
	client/lib/position.h \
	client/lib/private_socket.c \
	client/lib/private_socket.h \
	client/lib/reader.c \
	client/lib/reader.h \
	client/lib/reconnect.c \
	client/lib/reconnect.h \
	client/lib/restore.c \
	client/lib/save.c \
	client/lib/save.h \
	client/lib/series.c \
	client/lib/series.h \
	client/lib/signals.c \
	client/lib/signals.h \
	client/lib/slots.c \
	client/lib/slots.h \
	client/lib/snapshot.c \
	client/lib/snapshot.h \
	client/lib/socket.c \
	client/lib/socket.h \
	client/lib/staging.c \
	client/lib/staging.h \
	client/lib/stream.c \
	client/lib/stream.h \
	client/lib/template.c \
	client/lib/template.h \
	client/lib/tensor.c \
	client/lib/tensor.h \
	client/lib/tensors.c \
	client/lib/tensors.h \
	client/lib/voter.c \
	client/lib/voter.h \
	client/lib/wire.h
nodist_libclient_la_SOURCES = $(client_messages)
libclient_la_LIBADD = libproto.la $(NANOPB_LIBS) $(CLIENT_LIBS)

libepochd_la_SOURCES =
libepochd_la_LIBADD = libclient.la
libepochd_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/client/lib/libepochd.map
EXTRA_libepochd_la_DEPENDENCIES = client/lib/libepochd.map

epochctl_SOURCES = \
	client/cli/commands.c \
	client/cli/commands.h \
	client/cli/entry.c \
	client/cli/entry.h \
	client/cli/export.c \
	client/cli/field.h \
	client/cli/import.c \
	client/cli/main.c \
	client/cli/manage.c \
	client/cli/receipt.c \
	client/cli/receipt.h \
	client/cli/report.c \
	client/cli/report.h \
	client/cli/scan.c \
	client/cli/scan.h \
	client/cli/show.c \
	client/cli/show.h \
	client/cli/source.c \
	client/cli/source.h \
	client/cli/table.c \
	client/cli/table.h \
	client/cli/tensorflow.c \
	client/cli/tensorflow.h \
	client/cli/tfstate.c \
	client/cli/tfstate.h \
	client/cli/tree.c \
	client/cli/tree.h
epochctl_LDADD = libclient.la

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/lib/epochd.pc

# The example uses the public header and the shared library alone.
noinst_PROGRAMS = charmodel
charmodel_SOURCES = \
	client/examples/charmodel.c \
	client/examples/mesh.c \
	client/examples/mesh.h \
	client/examples/network.c \
	client/examples/network.h
charmodel_LDADD = libepochd.la -lm
charmodel_LDFLAGS = -no-install

# systemd.

unit_DATA = systemd/epochd.service
dist_sysusers_DATA = systemd/epochd.conf

systemd/epochd.service: systemd/epochd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|@bindir[@]|$(bindir)|' $< >$@

# Tests. `make check` leaves out those that need root or a framework.

check_LTLIBRARIES = faults.la
faults_la_SOURCES = tests/faults.c
faults_la_CFLAGS = $(EPOCHD_CFLAGS)
faults_la_LDFLAGS = -module -avoid-version -rpath /nowhere
faults_la_LIBADD = -ldl

check_LTLIBRARIES += libcuda.la
libcuda_la_SOURCES = tests/cuda_driver.c
libcuda_la_CFLAGS = $(EPOCHD_CFLAGS)
libcuda_la_LDFLAGS = -version-number 1 -rpath /nowhere

bench_native_SOURCES = tests/bench_native.c
bench_native_LDADD = libclient.la

unit_tests = test_daemon test_client
unit_support = tests/unit/main.c tests/unit/unit.h
check_PROGRAMS = $(unit_tests) test_catalog bench_native

test_daemon_SOURCES = $(unit_support) \
	tests/unit/test_placement.c \
	tests/unit/test_fs.c \
	tests/unit/test_records.c \
	tests/unit/test_retention.c \
	tests/unit/test_text.c
test_daemon_LDADD = libdaemon.la $(CHECK_LIBS)

# The system tests run this against each kind of catalog.
test_catalog_SOURCES = $(unit_support) tests/unit/test_catalog.c
test_catalog_LDADD = libdaemon.la $(CHECK_LIBS)

test_client_SOURCES = $(unit_support) \
	tests/unit/test_api.c \
	tests/unit/test_cadence.c \
	tests/unit/test_launcher.c \
	tests/unit/test_tensors.c
test_client_LDADD = libclient.la $(CHECK_LIBS)

# Compiling PyTorch anew for each launch would take most of the time.
test_python = EPOCHD_TEST_BUILD=$(abs_builddir) \
	PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abs_builddir)/pycache \
	PYTHONPATH=$(abs_srcdir)/client/python:$(abs_srcdir)/tests $(sanitizer_runtime) $(PYTHON)
if SANITIZERS
# Python loads a sanitized libepochd, but has leaks of its own.
sanitizer_runtime = ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$$($(CC) -print-file-name=libasan.so)
endif
# They spend most of their time waiting. Without pytest-xdist, set this to nothing.
PYTEST_JOBS = -n 3
PYTEST_ARGS = -m 'not root' $(srcdir)/tests/system

check-local: check-unit check-system

check-unit: all $(check_PROGRAMS)
	for test in $(unit_tests); do ./$$test || exit; done

check-system: all $(check_LTLIBRARIES) test_catalog
	$(MAKE) $(AM_MAKEFLAGS) pytest

pytest:
	$(test_python) -m pytest -q -p no:cacheprovider $(PYTEST_JOBS) $(PYTEST_ARGS)

bench: all $(check_LTLIBRARIES) bench_native
	$(test_python) $(srcdir)/tests/bench $(BENCH_ARGS)

# Every C file, with the flags that it is built with. `make -j tidy` checks several at once.
tidy_sources = $(filter %.c,$(DIST_SOURCES))
tidy: $(tidy_sources:=.tidy)
%.c.tidy: $(BUILT_SOURCES)
	@clang-tidy --quiet $(srcdir)/$*.c -- -std=c11 -isystem . -I$(srcdir) $(AM_CPPFLAGS) 2>&1 | \
		{ ! grep -v 'warnings\? generated\.$$'; }

.PHONY: check-unit check-system pytest bench tidy

CLEANFILES = $(BUILT_SOURCES) $(unit_DATA)
EXTRA_DIST = $(schemas) proto/common.options proto/wire.options client/lib/libepochd.map \
	systemd/epochd.service.in client/examples/demo.sh client/examples/mpi_ring.c \
	client/examples/ddp_digits.py client/examples/fsdp_reshard.py client/examples/jax_tree.py \
	client/examples/keras_digits.py client/examples/lightning_digits.py \
	client/examples/trainer_tiny.py \
	client/python/pyproject.toml client/python/epochd \
	tests/cluster.py tests/conftest.py tests/etcd.py tests/harness.py tests/worker.py tests/requirements.txt \
	tests/bench tests/frameworks tests/system \
	bootstrap docs README.md .clang-format .clang-tidy ruff.toml

clean-local:
	rm -rf pycache

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
