noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = \
	client/cli/administer.c \
	client/cli/arguments.c \
	client/cli/arguments.h \
	client/cli/board.c \
	client/cli/board.h \
	client/cli/commands.c \
	client/cli/commands.h \
	client/cli/complete.c \
	client/cli/complete.h \
	client/cli/contents.c \
	client/cli/contents.h \
	client/cli/entry.c \
	client/cli/entry.h \
	client/cli/export.c \
	client/cli/field.h \
	client/cli/format.c \
	client/cli/format.h \
	client/cli/formats/bundle.c \
	client/cli/formats/bundle.h \
	client/cli/formats/document.c \
	client/cli/formats/document.h \
	client/cli/formats/ending.c \
	client/cli/formats/ending.h \
	client/cli/formats/input.c \
	client/cli/formats/input.h \
	client/cli/formats/pickle.c \
	client/cli/formats/pickle.h \
	client/cli/formats/pytorch.c \
	client/cli/formats/pytorch.h \
	client/cli/formats/zip.c \
	client/cli/formats/zip.h \
	client/cli/grouping.c \
	client/cli/grouping.h \
	client/cli/help.c \
	client/cli/help.h \
	client/cli/import.c \
	client/cli/inspect.c \
	client/cli/invocation.c \
	client/cli/invocation.h \
	client/cli/layouts/accelerate.c \
	client/cli/layouts/dcp.c \
	client/cli/layouts/deepspeed.c \
	client/cli/layouts/keras.c \
	client/cli/layouts/layouts.c \
	client/cli/layouts/layouts.h \
	client/cli/layouts/lightning.c \
	client/cli/layouts/orbax.c \
	client/cli/layouts/trainer.c \
	client/cli/lookalikes.c \
	client/cli/lookalikes.h \
	client/cli/manage.c \
	client/cli/naming.c \
	client/cli/naming.h \
	client/cli/overview.c \
	client/cli/overview.h \
	client/cli/page.c \
	client/cli/page.h \
	client/cli/position.c \
	client/cli/position.h \
	client/cli/progress.c \
	client/cli/progress.h \
	client/cli/receipt.c \
	client/cli/receipt.h \
	client/cli/report.c \
	client/cli/report.h \
	client/cli/rows.c \
	client/cli/rows.h \
	client/cli/safety.c \
	client/cli/safety.h \
	client/cli/scan.c \
	client/cli/scan.h \
	client/cli/screen.c \
	client/cli/screen.h \
	client/cli/show.c \
	client/cli/show.h \
	client/cli/source.c \
	client/cli/source.h \
	client/cli/status.c \
	client/cli/status.h \
	client/cli/table.c \
	client/cli/table.h \
	client/cli/tensorflow.c \
	client/cli/tensorflow.h \
	client/cli/tfstate.c \
	client/cli/tfstate.h \
	client/cli/timeline.c \
	client/cli/timeline.h \
	client/cli/top.c \
	client/cli/top.h \
	client/cli/tree.c \
	client/cli/tree.h

bin_PROGRAMS += epochctl
epochctl_SOURCES = client/cli/main.c
epochctl_LDADD = libcli.la libclient.la

# bash-completion looks for a file with the name of the command.
completiondir = $(datadir)/bash-completion/completions
completion_DATA = client/cli/completions/epochctl
EXTRA_DIST += client/cli/epochctl.bash
CLEANFILES += $(completion_DATA)
client/cli/completions/epochctl: client/cli/epochctl.bash
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cp $< $@
