systemunit_DATA = systemd/system/epochd.service
userunit_DATA = systemd/user/epochd.service
dist_systemunit_DATA = systemd/system/epochd.socket
dist_userunit_DATA = systemd/user/epochd.socket
dist_sysusers_DATA = systemd/sysusers.d/epochd.conf
# A sample. Only a package puts it in /etc, since only a package manager spares an edited one.
dist_doc_DATA = systemd/epochd.conf

services = $(systemunit_DATA) $(userunit_DATA)
$(services): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed 's|@bindir[@]|$(bindir)|' $< >$@

CLEANFILES += $(services)
EXTRA_DIST += $(services:=.in)
