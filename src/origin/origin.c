#include "origin/origin.h"

#include <inttypes.h>

#include "origin/chain.h"
#include "origin/explain.h"

struct error *origin_explain(const struct triage *triage, bool thorough, struct origin **out)
{
    DEFER(sleuth_deinit) struct sleuth sleuth = {0};
    TRY(sleuth_init(&sleuth, triage, thorough));
    TRY(triage->runtime_gave_up          ? explain_unhandled(&sleuth, triage)
        : triage->target->crash.happened ? explain_crash(&sleuth)
                                         : explain_waits(&sleuth, triage));
    if (sleuth.origin->steps.count || sleuth.origin->waits.count)
        *out = TAKE(sleuth.origin);
    return NULL;
}

struct error *origin_of_value(const struct triage *triage, const struct value_request *request,
                              bool thorough, struct origin **out)
{
    DEFER(sleuth_deinit) struct sleuth sleuth = {0};
    TRY(sleuth_init(&sleuth, triage, thorough));
    TRY(sleuth_go(&sleuth, sleuth.home, request->thread_id));
    struct location location = {IN_MEMORY, 0, request->address, (unsigned)MIN(request->size, 8)};
    uint8_t byte;
    if (request->in_register)
        location = (struct location){IN_REGISTER, (unsigned)request->address, 0, location.size};
    else if (!timeline_read(sleuth.timeline, request->address, &byte, 1))
        return error_remedy(error_new("there is no known memory at 0x%" PRIx64 " at this position",
                                      request->address),
                            "give the address that holds the value, or another TRACE@POSITION");
    uint64_t value = machine_value(&sleuth.machine, location);
    vec_push(&sleuth.origin->steps,
             sleuth_step(&sleuth, "has 0x%" PRIx64 " in %s", value, request->name));
    bool points = machine_maps(&sleuth.machine, value);
    TRY(chain_follow(&sleuth,
                     &(struct chain_start){.flow = {FLOW_COPIED, .from = location},
                                           .pursuit = points ? PURSUE_POINTER : PURSUE_NUMBER}));
    *out = TAKE(sleuth.origin);
    return NULL;
}
