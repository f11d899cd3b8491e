libbucketnfs_a_SOURCES += xdr/message.c xdr/message.h

EXTRA_DIST += xdr/nfs3.x xdr/mount3.x xdr/nlm4.x xdr/portmap.x
rpcgen_headers = xdr/nfs3.h xdr/mount3.h xdr/nlm4.h xdr/portmap.h
rpcgen_codecs = xdr/nfs3_xdr.c xdr/mount3_xdr.c xdr/nlm4_xdr.c xdr/portmap_xdr.c

nodist_libbucketnfs_a_SOURCES += $(rpcgen_headers) $(rpcgen_codecs)
BUILT_SOURCES += $(rpcgen_headers)
CLEANFILES += $(rpcgen_headers) $(rpcgen_codecs)

# rpcgen names the header after the path it was given, so it runs at the top of the source tree.
xdr/%.h: xdr/%.x
	$(AM_V_GEN)$(MKDIR_P) xdr && (cd $(top_srcdir) && $(RPCGEN) -h xdr/$*.x) >$@.new && mv $@.new $@

xdr/%_xdr.c: xdr/%.x
	$(AM_V_GEN)$(MKDIR_P) xdr && (cd $(top_srcdir) && $(RPCGEN) -i 0 -c xdr/$*.x) >$@.new && mv $@.new $@
