# What each release has promised. docs/compatibility.md has the rules.

frameworks_python = $(abs_srcdir)/build/venv/bin/python
record: all faults.la
	$(test_python) $(srcdir)/tests/compat/record.py $(VERSION) $(frameworks_python)

.PHONY: record

EXTRA_DIST += tests/compat
