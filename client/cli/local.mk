noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = \
	client/cli/administer.c \
	client/cli/arguments.c \
	client/cli/arguments.h \
	client/cli/candidate/candidate.c \
	client/cli/candidate/candidate.h \
	client/cli/candidate/position.c \
	client/cli/candidate/position.h \
	client/cli/command_table.c \
	client/cli/command_table.h \
	client/cli/commands/export.c \
	client/cli/commands/import.c \
	client/cli/commands/top.c \
	client/cli/commands/top.h \
	client/cli/complete.c \
	client/cli/complete.h \
	client/cli/files/filename.c \
	client/cli/files/filename.h \
	client/cli/files/tree.c \
	client/cli/files/tree.h \
	client/cli/formats/input.c \
	client/cli/formats/input.h \
	client/cli/formats/pickle.c \
	client/cli/formats/pickle.h \
	client/cli/formats/python_json.c \
	client/cli/formats/python_json.h \
	client/cli/formats/pytorch.c \
	client/cli/formats/pytorch.h \
	client/cli/formats/tensor_bundle.c \
	client/cli/formats/tensor_bundle.h \
	client/cli/formats/tfstate.c \
	client/cli/formats/tfstate.h \
	client/cli/formats/truncation.c \
	client/cli/formats/truncation.h \
	client/cli/formats/zip.c \
	client/cli/formats/zip.h \
	client/cli/help.c \
	client/cli/help.h \
	client/cli/import/source.c \
	client/cli/import/source.h \
	client/cli/inspect.c \
	client/cli/invocation/invocation.c \
	client/cli/invocation/invocation.h \
	client/cli/json/field.h \
	client/cli/json/rows.c \
	client/cli/json/rows.h \
	client/cli/layouts/accelerate.c \
	client/cli/layouts/dcp.c \
	client/cli/layouts/deepspeed.c \
	client/cli/layouts/export_manifest.c \
	client/cli/layouts/export_manifest.h \
	client/cli/layouts/keras.c \
	client/cli/layouts/lightning.c \
	client/cli/layouts/orbax.c \
	client/cli/layouts/tensorflow.c \
	client/cli/layouts/tensorflow.h \
	client/cli/layouts/trainer.c \
	client/cli/manage.c \
	client/cli/results/result.c \
	client/cli/results/result.h \
	client/cli/results/safety.c \
	client/cli/results/safety.h \
	client/cli/scan/grouping.c \
	client/cli/scan/grouping.h \
	client/cli/scan/identify.c \
	client/cli/scan/identify.h \
	client/cli/scan/integrity.c \
	client/cli/scan/integrity.h \
	client/cli/scan/scan.c \
	client/cli/scan/scan.h \
	client/cli/scan/similarity.c \
	client/cli/scan/similarity.h \
	client/cli/terminal/format.c \
	client/cli/terminal/format.h \
	client/cli/terminal/printer.c \
	client/cli/terminal/printer.h \
	client/cli/terminal/progress.c \
	client/cli/terminal/progress.h \
	client/cli/terminal/screen.c \
	client/cli/terminal/screen.h \
	client/cli/terminal/table.c \
	client/cli/terminal/table.h \
	client/cli/views/checkpoint_view.c \
	client/cli/views/checkpoint_view.h \
	client/cli/views/dashboard.c \
	client/cli/views/dashboard.h \
	client/cli/views/job_cells.c \
	client/cli/views/job_cells.h \
	client/cli/views/node_view.c \
	client/cli/views/node_view.h \
	client/cli/views/timeline.c \
	client/cli/views/timeline.h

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
