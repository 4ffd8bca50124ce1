noinst_LTLIBRARIES += libclient.la
libclient_la_SOURCES = \
	client/lib/base/api.c \
	client/lib/base/api.h \
	client/lib/base/files.c \
	client/lib/base/files.h \
	client/lib/base/position.h \
	client/lib/base/wire.h \
	client/lib/calls/backup.c \
	client/lib/calls/backup.h \
	client/lib/calls/checkpoint.c \
	client/lib/calls/checkpoint.h \
	client/lib/calls/checkpoint_contents.c \
	client/lib/calls/finish.c \
	client/lib/calls/join.c \
	client/lib/calls/join.h \
	client/lib/calls/library.c \
	client/lib/calls/output.c \
	client/lib/calls/policy.c \
	client/lib/calls/process.c \
	client/lib/calls/reader.c \
	client/lib/calls/reader.h \
	client/lib/calls/restore.c \
	client/lib/calls/save.c \
	client/lib/calls/save.h \
	client/lib/calls/should_save.c \
	client/lib/calls/snapshot.c \
	client/lib/calls/status.c \
	client/lib/connection/channel.c \
	client/lib/connection/channel.h \
	client/lib/connection/client.c \
	client/lib/connection/client.h \
	client/lib/connection/nofork_socket.c \
	client/lib/connection/nofork_socket.h \
	client/lib/connection/own_daemon.c \
	client/lib/connection/own_daemon.h \
	client/lib/connection/transport.c \
	client/lib/connection/transport.h \
	client/lib/environment/daemon_program.c \
	client/lib/environment/daemon_program.h \
	client/lib/environment/launcher.c \
	client/lib/environment/launcher.h \
	client/lib/environment/memory_limit.c \
	client/lib/environment/memory_limit.h \
	client/lib/environment/placement.c \
	client/lib/environment/placement.h \
	client/lib/environment/run_tags.c \
	client/lib/environment/run_tags.h \
	client/lib/environment/signals.c \
	client/lib/environment/signals.h \
	client/lib/environment/variable_origin.c \
	client/lib/environment/variable_origin.h \
	client/lib/job/identity.c \
	client/lib/job/identity.h \
	client/lib/job/in_flight.c \
	client/lib/job/in_flight.h \
	client/lib/job/job.c \
	client/lib/job/job.h \
	client/lib/job/notices.c \
	client/lib/job/notices.h \
	client/lib/job/other_stores.c \
	client/lib/job/other_stores.h \
	client/lib/job/run_record.c \
	client/lib/job/run_record.h \
	client/lib/job/save_agreement.c \
	client/lib/job/save_agreement.h \
	client/lib/job/schedule.c \
	client/lib/job/schedule.h \
	client/lib/job/series.c \
	client/lib/job/series.h \
	client/lib/job/step_count.c \
	client/lib/job/step_count.h \
	client/lib/job/supervisor.c \
	client/lib/job/supervisor.h \
	client/lib/liveness/heartbeat.c \
	client/lib/liveness/heartbeat.h \
	client/lib/liveness/reconnect.c \
	client/lib/liveness/reconnect.h \
	client/lib/paths/number_format.c \
	client/lib/paths/number_format.h \
	client/lib/paths/path_template.c \
	client/lib/paths/path_template.h \
	client/lib/paths/pending_output.c \
	client/lib/paths/pending_output.h \
	client/lib/save/overlap.c \
	client/lib/save/overlap.h \
	client/lib/save/pending_save.c \
	client/lib/save/pending_save.h \
	client/lib/save/slot_pages.c \
	client/lib/save/slot_pages.h \
	client/lib/save/slots.c \
	client/lib/save/slots.h \
	client/lib/save/snapshot_copy.c \
	client/lib/save/snapshot_copy.h \
	client/lib/save/staging.c \
	client/lib/save/staging.h \
	client/lib/tensors/cuda.c \
	client/lib/tensors/cuda.h \
	client/lib/tensors/resident.c \
	client/lib/tensors/resident.h \
	client/lib/tensors/safetensors_read.c \
	client/lib/tensors/safetensors_read.h \
	client/lib/tensors/safetensors_write.c \
	client/lib/tensors/safetensors_write.h \
	client/lib/tensors/tensor_shape.c \
	client/lib/tensors/tensor_shape.h \
	client/lib/tensors/uncached_copy.c \
	client/lib/tensors/uncached_copy.h
nodist_libclient_la_SOURCES = $(client_messages)
libclient_la_LIBADD = libcommon.la $(NANOPB_LIBS) $(CLIENT_LIBS) -ldl

# It is never unloaded, since it has a function run at exit.
lib_LTLIBRARIES = libepochd.la
libepochd_la_SOURCES =
libepochd_la_LIBADD = libclient.la
libepochd_la_LDFLAGS = -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/client/lib/libepochd.map $(LIBEPOCHD_LDFLAGS)
EXTRA_libepochd_la_DEPENDENCIES = client/lib/libepochd.map
EXTRA_DIST += client/lib/libepochd.map

include_HEADERS = client/include/epochd.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/lib/epochd.pc
