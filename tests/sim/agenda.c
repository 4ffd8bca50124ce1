#include "tests/sim/agenda.h"

#include "daemon/base/memory.h"

enum {
    AWAIT_SLICE_MS = 100
};

struct entry {
    int64_t at_ms;
    uint64_t serial;
    const int64_t *awake_ms;
    happening *run;
    void *subject;
};

static struct {
    int64_t now_ms;
    uint64_t last_serial;
    struct entry *heap;
    size_t count, capacity;
} agenda;

int64_t now_ms(void)
{
    return agenda.now_ms;
}

static bool precedes(const struct entry *a, const struct entry *b)
{
    return a->at_ms != b->at_ms ? a->at_ms < b->at_ms : a->serial < b->serial;
}

static void push(struct entry entry)
{
    if (agenda.count == agenda.capacity)
        array_append(agenda.heap, agenda.capacity, entry);
    size_t place = agenda.count++;
    for (; place > 0 && precedes(&entry, &agenda.heap[(place - 1) / 2]); place = (place - 1) / 2)
        agenda.heap[place] = agenda.heap[(place - 1) / 2];
    agenda.heap[place] = entry;
}

static struct entry pop(void)
{
    struct entry *heap = agenda.heap;
    struct entry first = heap[0];
    struct entry last = heap[--agenda.count];
    size_t place = 0;
    for (size_t child = 1; child < agenda.count; place = child, child = 2 * place + 1) {
        child += child + 1 < agenda.count && precedes(&heap[child + 1], &heap[child]);
        if (precedes(&last, &heap[child]))
            break;
        heap[place] = heap[child];
    }
    heap[place] = last;
    return first;
}

void agenda_add(int64_t at_ms, const int64_t *awake_ms, happening *run, void *subject)
{
    push((struct entry){later_of(at_ms, now_ms()), ++agenda.last_serial, awake_ms, run, subject});
}

void agenda_run_until(int64_t until_ms)
{
    while (agenda.count && agenda.heap[0].at_ms <= until_ms) {
        struct entry entry = pop();
        agenda.now_ms = entry.at_ms;
        if (entry.awake_ms && *entry.awake_ms > entry.at_ms) {
            entry.at_ms = *entry.awake_ms;
            push(entry);
        } else {
            entry.run(entry.subject);
        }
    }
    agenda.now_ms = later_of(until_ms, agenda.now_ms);
}

bool agenda_await(bool (*condition)(void), int64_t within_ms)
{
    for (int64_t waited_ms = 0; !condition(); waited_ms += AWAIT_SLICE_MS) {
        if (waited_ms >= within_ms)
            return false;
        agenda_run_until(now_ms() + AWAIT_SLICE_MS);
    }
    return true;
}
