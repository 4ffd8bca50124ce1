noinst_LTLIBRARIES += libclient.la
libclient_la_SOURCES = \
	client/lib/ancestors.c \
	client/lib/ancestors.h \
	client/lib/api.c \
	client/lib/api.h \
	client/lib/backup.c \
	client/lib/backup.h \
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
	client/lib/finish.c \
	client/lib/headroom.c \
	client/lib/headroom.h \
	client/lib/heartbeat.c \
	client/lib/heartbeat.h \
	client/lib/identity.c \
	client/lib/identity.h \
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
	client/lib/program.c \
	client/lib/program.h \
	client/lib/reader.c \
	client/lib/reader.h \
	client/lib/reconnect.c \
	client/lib/reconnect.h \
	client/lib/restarts.c \
	client/lib/restarts.h \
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
	client/lib/step_count.c \
	client/lib/step_count.h \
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
libclient_la_LIBADD = libcommon.la $(NANOPB_LIBS) $(CLIENT_LIBS)

# It is never unloaded, since it has a function run at exit.
lib_LTLIBRARIES = libepochd.la
libepochd_la_SOURCES =
libepochd_la_LIBADD = libclient.la
libepochd_la_LDFLAGS = -version-info 1:0:1 -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/client/lib/libepochd.map
EXTRA_libepochd_la_DEPENDENCIES = client/lib/libepochd.map
EXTRA_DIST += client/lib/libepochd.map

include_HEADERS = client/include/epochd.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = client/lib/epochd.pc
