/* The calls by which a process ends its run, or passes it to another process. */
#include "client/lib/job/run_record.h"
#include "common/rules.h"

void epochd_exiting(int status)
{
    run_record_report_exit(status);
}

epochd_status epochd_run_detach(const char *name, const char *address, epochd_run_state *state)
{
    struct error *error = api_error();
    return api_status(api_require(state, error) && rules_check_job_name(name, error) &&
                      run_record_detach(name, address, state, error));
}

epochd_status epochd_run_attach(const char *name, const char *address,
                                const epochd_run_state *state)
{
    struct error *error = api_error();
    return api_status(api_require(state, error) && rules_check_job_name(name, error) &&
                      run_record_attach(name, address, state, error));
}
