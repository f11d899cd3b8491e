libbucketnfs_a_SOURCES += \
	cluster/config.c cluster/config.h
