# What each release has promised. docs/compatibility.md has the rules.

record: all faults.la
	$(test_python) $(srcdir)/tests/compat/record.py $(VERSION)

.PHONY: record

EXTRA_DIST += tests/compat
