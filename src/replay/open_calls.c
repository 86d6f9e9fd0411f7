#include "replay/open_calls.h"

#include <stdlib.h>

static void free_chain(struct open_call *call)
{
    while (call) {
        struct open_call *outer = call->outer;
        free(call);
        call = outer;
    }
}

void open_calls_deinit(struct open_calls *calls)
{
    map_each (entry, &calls->by_place)
        free_chain(entry->value.pointer);
    map_deinit(&calls->by_place);
}

// The thread is left out: a coroutine may return in another, and no two stacks overlap.
void open_calls_enter(struct open_calls *calls, struct hit *call)
{
    union map_value *place = map_slot(&calls->by_place, call->sp);
    struct open_call *outer = place->pointer;
    bool abandoned = outer && outer->return_address != call->address;
    for (const struct open_call *open = outer; open; open = open->outer)
        abandoned |= open->function == call->pc;
    if (abandoned)
        free_chain(TAKE(outer));
    struct open_call *open = place->pointer = xmalloc(sizeof *open);
    *open = (struct open_call){call->call = ++calls->count, call->pc, call->address, outer};
}

bool open_calls_leave(struct open_calls *calls, struct hit *back, bool *again)
{
    uint64_t sp = back->sp - sizeof sp;
    union map_value *place = map_find(&calls->by_place, sp);
    struct open_call *open = place ? place->pointer : NULL;
    if (!open || open->return_address != back->pc)
        return false;
    back->call = open->number;
    back->address = open->function;
    place->pointer = open->outer;
    *again = open->outer != NULL;
    if (!*again)
        map_remove(&calls->by_place, sp);
    free(open);
    return true;
}
