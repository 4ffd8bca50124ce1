unit_DATA = systemd/epochd.service
dist_sysusers_DATA = systemd/epochd.conf

systemd/epochd.service: systemd/epochd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) systemd && sed 's|@bindir[@]|$(bindir)|' $< >$@

CLEANFILES += $(unit_DATA)
EXTRA_DIST += systemd/epochd.service.in
