#include "client/cli/commands/report.h"

#include "client/cli/invocation/requests.h"
#include "client/cli/views/report_view.h"

const struct command report_command = {
    .name = "report",
    .usage = "[JOB]",
    .summary = "what failures have cost, by job and by node",
    .details = "GOODPUT is the share of the time that went into training that was kept. LOST is "
               "work that was done and thrown away, and DOWN the time from a failure to the next "
               "launch. REPEATED failures followed another, with nothing saved in between. The "
               "worst come first.",
    .options = {OPTION_USER, OPTION_SINCE},
    .subject = SUBJECT_JOB,
    .max_arguments = 1,
    .run = requests_report,
    .print = report_view_print,
};
