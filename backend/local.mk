
libbucketnfs_a_SOURCES += \
	backend/local.c backend/local.h \
	backend/local_list.c \
	backend/local_object.c \
	backend/local_path.c \
	backend/local_scan.c backend/local_scan.h \
	backend/local_tree.h \
	backend/local_write.c
