noinst_LTLIBRARIES += libdaemon.la
libdaemon_la_SOURCES = \
	daemon/catalog/catalog.c \
	daemon/catalog/catalog.h \
	daemon/catalog/database.c \
	daemon/catalog/database.h \
	daemon/catalog/embedded.c \
	daemon/catalog/etcd.c \
	daemon/catalog/gateway.c \
	daemon/catalog/gateway.h \
	daemon/catalog/listings.c \
	daemon/catalog/listings.h \
	daemon/catalog/remote.c \
	daemon/catalog/server.c \
	daemon/catalog/server.h \
	daemon/config.c \
	daemon/config.h \
	daemon/config_file.c \
	daemon/driver.c \
	daemon/driver.h \
	daemon/lock.c \
	daemon/lock.h \
	daemon/log.c \
	daemon/log.h \
	daemon/loop.h \
	daemon/metrics.c \
	daemon/metrics.h \
	daemon/monitor.c \
	daemon/monitor.h \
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
	daemon/net/pace.c \
	daemon/net/pace.h \
	daemon/net/port.c \
	daemon/net/port.h \
	daemon/net/stream.c \
	daemon/net/stream.h \
	daemon/net/transfer.c \
	daemon/net/transfer.h \
	daemon/net/versions.c \
	daemon/net/versions.h \
	daemon/network.c \
	daemon/network.h \
	daemon/pool.c \
	daemon/pool.h \
	daemon/quantity.c \
	daemon/quantity.h \
	daemon/reload.c \
	daemon/reload.h \
	daemon/runtime.c \
	daemon/runtime.h \
	daemon/service.c \
	daemon/service.h \
	daemon/setting.c \
	daemon/setting.h \
	daemon/throttle.c \
	daemon/throttle.h \
	$(store_sources)
libdaemon_la_LIBADD = libcore.la $(DAEMON_LIBS)

bin_PROGRAMS += epochd
epochd_SOURCES = daemon/main.c
epochd_LDADD = libdaemon.la

dist_pkgdata_DATA = monitoring/alerts.yml
EXTRA_DIST += monitoring/alerts_test.yml
