store_sources = \
	daemon/archive/archive.c daemon/archive/archive.h \
	daemon/archive/backend.h \
	daemon/archive/directory.c daemon/archive/directory.h \
	daemon/archive/ownership.c daemon/archive/ownership.h \
	daemon/files/blocks.c daemon/files/blocks.h \
	daemon/files/identity.c daemon/files/identity.h \
	daemon/files/manifest.c daemon/files/manifest.h \
	daemon/files/source.c daemon/files/source.h \
	daemon/io/fs.c daemon/io/fs.h \
	daemon/io/mounts.c daemon/io/mounts.h \
	daemon/store/checkpoints.c daemon/store/checkpoints.h \
	daemon/store/directories.c daemon/store/directories.h \
	daemon/store/identity.c daemon/store/identity.h \
	daemon/store/index.c daemon/store/index.h \
	daemon/store/open.c daemon/store/open.h \
	daemon/store/perform.c daemon/store/perform.h \
	daemon/store/read.c daemon/store/read.h \
	daemon/store/receive.c daemon/store/receive.h \
	daemon/store/scan.c daemon/store/scan.h \
	daemon/store/shared_snapshots.c daemon/store/shared_snapshots.h \
	daemon/store/slot.c daemon/store/slot.h \
	daemon/store/space.c daemon/store/space.h \
	daemon/store/store.h \
	daemon/store/take.c daemon/store/take.h \
	daemon/store/usage.c daemon/store/usage.h \
	daemon/store/users.c daemon/store/users.h \
	daemon/store/walk.c daemon/store/walk.h \
	daemon/store/work.c daemon/store/work.h \
	daemon/store/write.c daemon/store/write.h
