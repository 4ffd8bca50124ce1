noinst_LIBRARIES += libdaemon.a
libdaemon_a_SOURCES = \
	daemon/catalog/catalog.h \
	daemon/catalog/database.c daemon/catalog/database.h \
	daemon/catalog/embedded.c daemon/catalog/embedded.h \
	daemon/catalog/etcd.c daemon/catalog/etcd.h \
	daemon/catalog/etcd_json.c daemon/catalog/etcd_json.h \
	daemon/catalog/etcd_watches.c daemon/catalog/etcd_watches.h \
	daemon/catalog/gateway.c daemon/catalog/gateway.h \
	daemon/catalog/listings.c daemon/catalog/listings.h \
	daemon/catalog/open.c daemon/catalog/open.h \
	daemon/catalog/parked_watches.c daemon/catalog/parked_watches.h \
	daemon/catalog/remote.c daemon/catalog/remote.h \
	daemon/catalog/server.c daemon/catalog/server.h \
	daemon/config/catalog_name.c daemon/config/catalog_name.h \
	daemon/config/config.h \
	daemon/config/file.c daemon/config/file.h \
	daemon/config/load.c daemon/config/load.h \
	daemon/config/reload.c daemon/config/reload.h \
	daemon/config/setting.c daemon/config/setting.h \
	daemon/config/systemd.c daemon/config/systemd.h \
	daemon/alive_stamp.c daemon/alive_stamp.h \
	daemon/driver.c daemon/driver.h \
	daemon/for_run.c daemon/for_run.h \
	daemon/io/lock.c daemon/io/lock.h \
	daemon/io/log.c daemon/io/log.h \
	daemon/io/loop.h \
	daemon/io/pool.c daemon/io/pool.h \
	daemon/io/throttle.c daemon/io/throttle.h \
	daemon/lane.c daemon/lane.h \
	daemon/monitor/metrics.c daemon/monitor/metrics.h \
	daemon/monitor/monitor.c daemon/monitor/monitor.h \
	daemon/monitor/service.c daemon/monitor/service.h \
	daemon/net/answer.c daemon/net/answer.h \
	daemon/net/clients.c daemon/net/clients.h \
	daemon/net/connection.c daemon/net/connection.h \
	daemon/net/connector.c daemon/net/connector.h \
	daemon/net/download.c daemon/net/download.h \
	daemon/net/holder.c daemon/net/holder.h \
	daemon/net/kept_streams.c daemon/net/kept_streams.h \
	daemon/net/links.c daemon/net/links.h \
	daemon/net/listener.c daemon/net/listener.h \
	daemon/net/network.c daemon/net/network.h \
	daemon/net/port.c daemon/net/port.h \
	daemon/net/rate_limit.c daemon/net/rate_limit.h \
	daemon/net/sender.c daemon/net/sender.h \
	daemon/net/stream.c daemon/net/stream.h \
	daemon/net/transfer.c daemon/net/transfer.h \
	daemon/net/transfer_frames.h \
	daemon/net/versions.c daemon/net/versions.h \
	daemon/on_demand.c daemon/on_demand.h \
	daemon/runtime.c daemon/runtime.h \
	daemon/stop_triggers.c daemon/stop_triggers.h \
	$(store_sources)
with_daemon = libdaemon.a $(with_core) $(DAEMON_LIBS)

bin_PROGRAMS += epochd
epochd_SOURCES = daemon/main.c
epochd_LDADD = $(with_daemon)

dist_pkgdata_DATA = monitoring/alerts.yml
EXTRA_DIST += monitoring/alerts_test.yml
