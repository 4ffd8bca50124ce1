# `make check` leaves out the tests that need root or a framework.

check_LTLIBRARIES += faults.la
faults_la_SOURCES = tests/faults.c
faults_la_CFLAGS = $(EPOCHD_CFLAGS)
faults_la_LDFLAGS = -module -avoid-version -rpath /nowhere
faults_la_LIBADD = -ldl

check_LTLIBRARIES += libcuda.la
libcuda_la_SOURCES = tests/cuda_driver.c
libcuda_la_CFLAGS = $(EPOCHD_CFLAGS)
libcuda_la_LDFLAGS = -version-number 1 -rpath /nowhere

bench_native_SOURCES = tests/bench_native.c
bench_native_LDADD = libclient.la

unit_tests = test_daemon test_client
unit_support = tests/unit/main.c tests/unit/unit.h
check_PROGRAMS += $(unit_tests) test_catalog bench_native

test_daemon_SOURCES = $(unit_support) \
	tests/unit/test_index.c \
	tests/unit/test_limits.c \
	tests/unit/test_map.c \
	tests/unit/test_placement.c \
	tests/unit/test_fs.c \
	tests/unit/test_records.c \
	tests/unit/test_retention.c \
	tests/unit/test_sender.c \
	tests/unit/test_text.c \
	tests/unit/test_tls.c \
	tests/unit/test_wall_clock.c
test_daemon_LDADD = $(with_daemon) $(CHECK_LIBS)

# The system tests run this against each kind of catalog.
test_catalog_SOURCES = $(unit_support) tests/unit/test_catalog.c
test_catalog_LDADD = $(with_daemon) $(CHECK_LIBS)

test_client_SOURCES = $(unit_support) \
	tests/unit/test_api.c \
	tests/unit/test_launcher.c \
	tests/unit/test_schedule.c \
	tests/unit/test_tensors.c
test_client_LDADD = libclient.la $(CHECK_LIBS)

# Compiling PyTorch anew for each launch would take most of the time.
test_python = EPOCHD_TEST_BUILD=$(abs_builddir) \
	PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abs_builddir)/pycache \
	PYTHONPATH=$(abs_srcdir)/client/python:$(abs_srcdir)/tests $(sanitizer_runtime) $(PYTHON)
if SANITIZERS
# Python loads a sanitized libepochd, but has leaks of its own.
sanitizer_runtime = ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$$($(CC) -print-file-name=libasan.so)
endif
# They spend most of their time waiting. Without pytest-xdist, set this to nothing.
PYTEST_JOBS = -n 3
PYTEST_ARGS = -m 'not root' $(srcdir)/tests/system $(srcdir)/tests/compat $(srcdir)/tests/lint

check-local: check-unit check-system

check-unit: all $(check_PROGRAMS)
	for test in $(unit_tests); do ./$$test || exit; done

check-system: all $(check_LTLIBRARIES) test_catalog
	$(MAKE) $(AM_MAKEFLAGS) pytest

pytest:
	$(test_python) -m pytest -q -p no:cacheprovider $(PYTEST_JOBS) $(PYTEST_ARGS)

soak-system: all $(check_LTLIBRARIES)
	EPOCHD_TEST_SOAK=1 timeout 2h $(MAKE) $(AM_MAKEFLAGS) pytest \
		PYTEST_ARGS='-m soak $(srcdir)/tests/system'

bench: all $(check_LTLIBRARIES) bench_native simulate
	$(test_python) $(srcdir)/tests/bench $(BENCH_ARGS)

.PHONY: check-unit check-system pytest soak-system bench

EXTRA_DIST += tests/failure_script.py
EXTRA_DIST += tests/browser.py
EXTRA_DIST += tests/cluster.py tests/conftest.py tests/etcd.py tests/harness.py tests/repeats.py \
	tests/bulk_records.py tests/foreign.py tests/known_data.py tests/records.py tests/wire.py \
	tests/runs.py tests/s3.py tests/training.py tests/worker.py \
	tests/requirements.txt tests/requirements-oldest.txt \
	tests/bench tests/frameworks tests/slurm tests/system
