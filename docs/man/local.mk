# A man page is a frame in this directory around a page of the manual, or around the public header,
# so that no reference is written twice. They are made in man/: `make dist` takes all of docs/.

man_pages = man/epochctl.1 man/libepochd.3 man/epochd.conf.5 man/epochd.8
man_inputs = docs/epochctl.md docs/configuration.md docs/epochd.md client/include/epochd.h \
	docs/man/*
CLEANFILES += $(man_pages) $(man_pages:=.text) man/header.md

if GENERATES
man/epochctl.1.text: docs/epochctl.md
man/libepochd.3.text: man/header.md
man/epochd.conf.5.text: docs/configuration.md
man/epochd.8.text: docs/epochd.md

man/header.md: docs/man/header.awk client/include/epochd.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(AWK) -f $^ >$@

man/%.text: docs/man/page.awk docs/man/%.md
	$(AM_V_at)$(MKDIR_P) $(@D) && $(AWK) -f $^ >$@

$(man_pages): %: %.text docs/man/style.sed
	$(AM_V_GEN)$(LOWDOWN) -s -Tman --out-no-smarty --parse-no-autolink --parse-no-super \
		-M title=$(basename $(@F)) -M section=$(subst .,,$(suffix $@)) \
		-M source='$(PACKAGE_STRING)' -o $@ $< && \
		sed -i -z -f $(srcdir)/docs/man/style.sed $@
endif

if MAN
man_MANS = $(man_pages)

# So that `man epochd_join` works.
functions = $(sort $(shell grep -oP '\bepochd_\w+(?=\x28)' $(srcdir)/client/include/epochd.h))

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man3'
	for name in $(functions); do \
		echo .so man3/libepochd.3 >'$(DESTDIR)$(mandir)/man3/'$$name.3 || exit; \
	done

uninstall-local:
	rm -f $(functions:%='$(DESTDIR)$(mandir)/man3/%.3')
endif
