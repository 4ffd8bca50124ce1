#include "daemon/core/node/crew.h"

#include "daemon/core/node/hold.h"

struct crew *crew_open(struct core *core, const struct job *job, uint64_t attempt,
                       uint64_t coordinator)
{
    list_each (struct crew, crew, &core->crews, in_core)
        if (crew->attempt == attempt && job_equal(&crew->job, job))
            return crew_ref(crew);

    struct crew *crew = memory_new(struct crew);
    crew->job = *job;
    crew->attempt = attempt;
    crew->coordinator = coordinator;
    list_init(&crew->sessions);
    list_init(&crew->batches);
    list_append(&core->crews, &crew->in_core);
    return crew_ref(crew);
}

struct crew *crew_ref(struct crew *crew)
{
    crew->refs++;
    return crew;
}

void crew_unref(struct core *core, struct crew *crew)
{
    if (--crew->refs > 0)
        return;
    crew_set_candidate(core, crew, NULL);
    message_free(crew->standing);
    list_remove(&crew->in_core);
    free(crew);
}

void crew_send(struct core *core, struct crew *crew, Pb__Peer *message)
{
    emit_to_peer(core, crew->coordinator, &crew->job, crew->attempt, message);
}

void crew_set_candidate(struct core *core, struct crew *crew, struct hold *hold)
{
    if (crew->candidate)
        hold_unref(core, crew->candidate);
    crew->candidate = hold;
}

void crew_set_standing(struct crew *crew, const Pb__Standing *standing)
{
    message_free(crew->standing);
    crew->standing = message_copy(standing);
}

const Pb__Error *crew_refusal(const struct crew *crew, const Pb__SaveKey *key)
{
    return crew->standing ? standing_refusal(crew->standing, key) : NULL;
}

void crew_show_progress(struct core *core, struct crew *crew)
{
    list_each (struct session, session, &crew->sessions, in_crew)
        session_send(core, session, REPLY(PROGRESS, progress, EMPTY_MESSAGE));
}

void crew_tick(struct core *core, struct crew *crew)
{
    if (crew->moved)
        crew_send(core, crew, PEER(WORKING, working, EMPTY_MESSAGE));
    crew->moved = false;
}
