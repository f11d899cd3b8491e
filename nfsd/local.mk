libbucketnfs_a_SOURCES += nfsd/access.c nfsd/access.h nfsd/socket_owner.c nfsd/socket_owner.h
