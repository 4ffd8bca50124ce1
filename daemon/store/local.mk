store_sources = \
	daemon/store/blocks.c \
	daemon/store/blocks.h \
	daemon/store/checkpoints.c \
	daemon/store/fs.c \
	daemon/store/fs.h \
	daemon/store/identity.c \
	daemon/store/images.c \
	daemon/store/images.h \
	daemon/store/internal.h \
	daemon/store/marks.c \
	daemon/store/part.h \
	daemon/store/read.c \
	daemon/store/receive.c \
	daemon/store/slot.c \
	daemon/store/space.c \
	daemon/store/store.c \
	daemon/store/store.h \
	daemon/store/survey.c \
	daemon/store/take.c \
	daemon/store/usage.c \
	daemon/store/usage.h \
	daemon/store/users.c \
	daemon/store/walk.c \
	daemon/store/walk.h \
	daemon/store/write.c
