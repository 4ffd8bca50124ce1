noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES = \
	common/address.c \
	common/address.h \
	common/checksum.h \
	common/clock.h \
	common/dial.c \
	common/dial.h \
	common/error.c \
	common/error.h \
	common/file_system.c \
	common/file_system.h \
	common/io.c \
	common/io.h \
	common/job_key.c \
	common/job_key.h \
	common/key.c \
	common/key.h \
	common/mapping.c \
	common/mapping.h \
	common/memory_room.c \
	common/memory_room.h \
	common/own_store.c \
	common/own_store.h \
	common/parallel.c \
	common/parallel.h \
	common/quantity.c \
	common/quantity.h \
	common/rules.c \
	common/rules.h \
	common/scope.h \
	common/suggest.c \
	common/suggest.h \
	common/text.c \
	common/text.h \
	common/tls.c \
	common/tls.h \
	common/tls_records.c \
	common/tls_records.h \
	proto/limits.h \
	proto/protocol.h \
	proto/run_report.h
libcommon_la_LIBADD = $(COMMON_LIBS) $(CLIENT_LIBS)
