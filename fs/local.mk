libbucketnfs_a_SOURCES += \
	fs/attempt.h \
	fs/bytes.c \
	fs/db.c fs/db.h \
	fs/dir.c fs/dir.h \
	fs/export.c \
	fs/feeder.c fs/feeder.h \
	fs/find.c \
	fs/fs.c fs/fs.h \
	fs/handle.c fs/handle.h \
	fs/inodes.c fs/inodes.h \
	fs/internal.h \
	fs/job.c fs/job.h \
	fs/job_internal.h \
	fs/journal.c fs/journal.h \
	fs/key_space.c fs/key_space.h \
	fs/lister.c \
	fs/listing.c fs/listing.h \
	fs/look.c \
	fs/op.c fs/op.h \
	fs/overlay.h \
	fs/page.c fs/page.h \
	fs/pager.c fs/pager.h \
	fs/permission.c fs/permission.h \
	fs/pins.c \
	fs/playlist.c \
	fs/prefetch.c fs/prefetch.h \
	fs/prefetch_internal.h \
	fs/probe.c \
	fs/status.c \
	fs/streams.c \
	fs/succession.c fs/succession.h \
	fs/sweeps.c \
	fs/tour.c fs/tour.h \
	fs/view.c fs/view.h \
	fs/wait.c \
	fs/walk.c
