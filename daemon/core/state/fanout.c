#include "daemon/core/state/fanout.h"

#include "common/error.h"
#include "daemon/core/state/state.h"
#include "daemon/model/task.h"

void fanout_begin(struct fanout *fanout, completion *done, void *owner)
{
    *fanout = (struct fanout){.pending = 1, .done = done, .owner = owner};
}

struct fanout *fanout_add(struct fanout *fanout)
{
    fanout->pending++;
    return fanout;
}

void fanout_finish(struct core *core, void *fanout, const struct error *error)
{
    struct fanout *own = fanout;
    if (error && (!own->error.code || (error->code == ERROR_LOST && own->error.code != ERROR_LOST)))
        own->error = *error;
    if (--own->pending > 0)
        return;
    struct error first = own->error;
    own->done(core, own->owner, &first);
}

void fanout_task_done(struct core *core, struct task *task)
{
    fanout_finish(core, task->owner, &task->error);
}
