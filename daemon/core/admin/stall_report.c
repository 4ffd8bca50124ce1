#include "daemon/core/admin/stall_report.h"

#include <inttypes.h>

#include "common/text.h"
#include "daemon/base/list.h"
#include "daemon/core/admin/selection.h"
#include "daemon/core/worker/lifecycle.h"
#include "daemon/core/worker/local_group.h"
#include "daemon/model/job_table.h"
#include "daemon/model/message.h"

void stall_report_begin(struct core *core, struct session *session)
{
    if (!selection_choose_job(core, session))
        return;
    const Pb__StallReport *report = session->request->report_stall;
    char error[LIMIT_CAUSE_BYTES + 1];
    text_format(error, sizeof error, "it had stalled, with no call for %" PRId64 " s",
                report->idle_ms / 1000);
    const struct list *groups = job_table_find(&core->groups_by_job, &session->job);
    list_each (struct local_group, group, groups, in_job)
        list_each (struct session, worker, &group->sessions, in_group)
            if (worker->rank == report->rank)
                session_report_error(core, worker, error, report->idle_ms);
    session_finish(core, session, NULL);
}
