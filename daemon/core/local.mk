# The core links without libuv or SQLite, which keeps it free of I/O.
noinst_LTLIBRARIES += libcore.la
libcore_la_SOURCES = \
	daemon/base/bitset.h \
	daemon/base/checksum.h \
	daemon/base/list.h \
	daemon/base/map.c daemon/base/map.h \
	daemon/base/memory.c daemon/base/memory.h \
	daemon/base/nodes.c daemon/base/nodes.h \
	daemon/core/admin/drain.c daemon/core/admin/drain.h \
	daemon/core/admin/edit.c daemon/core/admin/edit.h \
	daemon/core/admin/list_checkpoints.c daemon/core/admin/list_checkpoints.h \
	daemon/core/admin/list_jobs.c daemon/core/admin/list_jobs.h \
	daemon/core/admin/reader.c daemon/core/admin/reader.h \
	daemon/core/admin/rebuild.c daemon/core/admin/rebuild.h \
	daemon/core/admin/rebuild_job.c daemon/core/admin/rebuild_job.h \
	daemon/core/admin/request_save.c daemon/core/admin/request_save.h \
	daemon/core/admin/selection.c daemon/core/admin/selection.h \
	daemon/core/admin/status.c daemon/core/admin/status.h \
	daemon/core/archive/adoption.c daemon/core/archive/adoption.h \
	daemon/core/archive/monitor.c daemon/core/archive/monitor.h \
	daemon/core/cluster/durability.c daemon/core/cluster/durability.h \
	daemon/core/cluster/job_txn.c daemon/core/cluster/job_txn.h \
	daemon/core/cluster/membership.c daemon/core/cluster/membership.h \
	daemon/core/cluster/placement.c daemon/core/cluster/placement.h \
	daemon/core/cluster/registration.c daemon/core/cluster/registration.h \
	daemon/core/cluster/replicate.c daemon/core/cluster/replicate.h \
	daemon/core/cluster/rpc.c daemon/core/cluster/rpc.h \
	daemon/core/cluster/summary.c daemon/core/cluster/summary.h \
	daemon/core/coordinator/attempt.c daemon/core/coordinator/attempt.h \
	daemon/core/coordinator/barrier.c daemon/core/coordinator/barrier.h \
	daemon/core/coordinator/broadcast.c daemon/core/coordinator/broadcast.h \
	daemon/core/coordinator/clean_exit.c daemon/core/coordinator/clean_exit.h \
	daemon/core/coordinator/collective.c daemon/core/coordinator/collective.h \
	daemon/core/coordinator/commit.c daemon/core/coordinator/commit.h \
	daemon/core/coordinator/coordinator.c daemon/core/coordinator/coordinator.h \
	daemon/core/coordinator/health.c daemon/core/coordinator/health.h \
	daemon/core/coordinator/launch_end.c daemon/core/coordinator/launch_end.h \
	daemon/core/coordinator/presence.c daemon/core/coordinator/presence.h \
	daemon/core/coordinator/reject.c daemon/core/coordinator/reject.h \
	daemon/core/coordinator/rendezvous.c daemon/core/coordinator/rendezvous.h \
	daemon/core/coordinator/restore.c daemon/core/coordinator/restore.h \
	daemon/core/coordinator/restore_plan.c daemon/core/coordinator/restore_plan.h \
	daemon/core/coordinator/save.c daemon/core/coordinator/save.h \
	daemon/core/coordinator/save_agreement.c daemon/core/coordinator/save_agreement.h \
	daemon/core/coordinator/save_request.c daemon/core/coordinator/save_request.h \
	daemon/core/coordinator/takeover.c daemon/core/coordinator/takeover.h \
	daemon/core/core.c daemon/core/core.h \
	daemon/core/maintenance/archive_loss.c daemon/core/maintenance/archive_loss.h \
	daemon/core/maintenance/archiver.c daemon/core/maintenance/archiver.h \
	daemon/core/maintenance/expiry.c daemon/core/maintenance/expiry.h \
	daemon/core/maintenance/orphans.c daemon/core/maintenance/orphans.h \
	daemon/core/maintenance/reconcile.c daemon/core/maintenance/reconcile.h \
	daemon/core/maintenance/repair.c daemon/core/maintenance/repair.h \
	daemon/core/maintenance/scrub.c daemon/core/maintenance/scrub.h \
	daemon/core/node.c daemon/core/node.h \
	daemon/core/replica/account.c daemon/core/replica/account.h \
	daemon/core/replica/damage.c daemon/core/replica/damage.h \
	daemon/core/replica/fetch.c daemon/core/replica/fetch.h \
	daemon/core/replica/final_states.c daemon/core/replica/final_states.h \
	daemon/core/replica/gc.c daemon/core/replica/gc.h \
	daemon/core/replica/lease.c daemon/core/replica/lease.h \
	daemon/core/replica/local_job.c daemon/core/replica/local_job.h \
	daemon/core/replica/persist.c daemon/core/replica/persist.h \
	daemon/core/replica/remote_lease.c daemon/core/replica/remote_lease.h \
	daemon/core/replica/replica_service.c daemon/core/replica/replica_service.h \
	daemon/core/replica/temp_cleanup.c daemon/core/replica/temp_cleanup.h \
	daemon/core/request.c \
	daemon/core/state/state.c daemon/core/state/state.h \
	daemon/core/state/wall_clock.c daemon/core/state/wall_clock.h \
	daemon/core/stats.c \
	daemon/core/worker/admission.c daemon/core/worker/admission.h \
	daemon/core/worker/checkpoint_access.c daemon/core/worker/checkpoint_access.h \
	daemon/core/worker/exit_report.c daemon/core/worker/exit_report.h \
	daemon/core/worker/handover.c daemon/core/worker/handover.h \
	daemon/core/worker/join.c daemon/core/worker/join.h \
	daemon/core/worker/local_collective.c daemon/core/worker/local_collective.h \
	daemon/core/worker/local_group.c daemon/core/worker/local_group.h \
	daemon/core/worker/local_save.c daemon/core/worker/local_save.h \
	daemon/core/worker/session.c daemon/core/worker/session.h \
	daemon/core/worker/slots.c daemon/core/worker/slots.h \
	daemon/model/candidates.c daemon/model/candidates.h \
	daemon/model/change.c daemon/model/change.h \
	daemon/model/copies.c daemon/model/copies.h \
	daemon/model/crash_loop.c daemon/model/crash_loop.h \
	daemon/model/disk_limits.c daemon/model/disk_limits.h \
	daemon/model/event.h \
	daemon/model/history.c daemon/model/history.h \
	daemon/model/job_table.c daemon/model/job_table.h \
	daemon/model/layout.c daemon/model/layout.h \
	daemon/model/ledger.c daemon/model/ledger.h \
	daemon/model/message.c daemon/model/message.h \
	daemon/model/query.c daemon/model/query.h \
	daemon/model/retention.c daemon/model/retention.h \
	daemon/model/run.c daemon/model/run.h \
	daemon/model/run_notice.c daemon/model/run_notice.h \
	daemon/model/settings.h \
	daemon/model/stats.c daemon/model/stats.h \
	daemon/model/task.c daemon/model/task.h \
	daemon/model/validate.c daemon/model/validate.h
nodist_libcore_la_SOURCES = $(daemon_messages)
libcore_la_LIBADD = libcommon.la $(CORE_LIBS)
