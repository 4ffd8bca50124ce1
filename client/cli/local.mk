noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = \
	client/cli/commands.c \
	client/cli/commands.h \
	client/cli/entry.c \
	client/cli/entry.h \
	client/cli/export.c \
	client/cli/field.h \
	client/cli/import.c \
	client/cli/manage.c \
	client/cli/receipt.c \
	client/cli/receipt.h \
	client/cli/report.c \
	client/cli/report.h \
	client/cli/scan.c \
	client/cli/scan.h \
	client/cli/show.c \
	client/cli/show.h \
	client/cli/source.c \
	client/cli/source.h \
	client/cli/table.c \
	client/cli/table.h \
	client/cli/tensorflow.c \
	client/cli/tensorflow.h \
	client/cli/tfstate.c \
	client/cli/tfstate.h \
	client/cli/tree.c \
	client/cli/tree.h

bin_PROGRAMS += epochctl
epochctl_SOURCES = client/cli/main.c
epochctl_LDADD = libcli.la libclient.la
