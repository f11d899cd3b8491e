libbucketnfs_a_SOURCES += nfsd/access.c nfsd/access.h nfsd/socket_owner.c nfsd/socket_owner.h

libbucketnfs_a_SOURCES += \
	nfsd/lock_queue.c nfsd/lock_queue.h \
	nfsd/lock_ranges.c nfsd/lock_ranges.h \
	nfsd/lock_table.c nfsd/lock_table.h \
	nfsd/nlm.c nfsd/nlm.h nfsd/nlm_private.h nfsd/nlm_procs.c \
	nfsd/nlm_callback.c nfsd/nlm_callback.h \
	nfsd/portmap.c nfsd/portmap.h \
	nfsd/portmap_procs.c nfsd/portmap_procs.h
