/* What the environment says of where a job's processes run, now and at its next launch. */
#pragma once

/* The name of the scheduler that has started this process, or NULL. */
const char *placement_scheduler(void);
/* The variable which shows that the job has ranks on other machines, or NULL. May ask DNS. */
const char *placement_other_nodes(void);
