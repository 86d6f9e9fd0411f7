#include "replay/divergence.h"

#include <inttypes.h>
#include <string.h>

#include "base/strings.h"

static struct error *describe(enum divergence what, uint64_t expected, uint64_t found)
{
    switch (what) {
    case DIVERGED_REGISTERS:
        return error_new("the registers differ from the recorded ones");
    case DIVERGED_PATH:
        return error_new("the program takes another path to the event at %" PRIX64, expected);
    case DIVERGED_CALL:
        return error_new("system call %" PRIu64 " instead of %" PRIu64, found, expected);
    case DIVERGED_OUTPUT:
        return error_new("the output at 0x%" PRIx64 " differs from what was written", found);
    case DIVERGED_FAULT:
        return error_new("a fault that the recording did not have (signal %" PRIu64
                         ", address 0x%" PRIx64 ")",
                         expected, found);
    case DIVERGED_NO_CODE:
        return error_new("no code that can run at 0x%" PRIx64, found);
    case DIVERGED_MEMORY:
        return error_remedy(
            error_new("cannot map memory at 0x%" PRIx64 ": %s", expected, strerror((int)found)),
            "replay on a machine with more memory, or raise `ulimit -v` and "
            "vm.max_map_count");
    default:
        return error_new("a record that cannot be applied");
    }
}

struct error *divergence_error(const struct engine *engine, const uint64_t *report)
{
    const struct process_state *state = &engine->state;
    const struct traced_mapping *code = process_state_mapping(state, report[1]);
    int64_t thread =
        state->running < state->threads.count ? state->threads.items[state->running].id : 0;
    struct error *err = error_wrap(
        describe((enum divergence)report[0], report[2], report[3]),
        "the replay diverged at position %" PRIX64 ":%" PRIX64 " (thread %" PRId64 ", 0x%" PRIx64
        " in %s)",
        engine->position.sequence, engine->options.count_steps ? engine->position.steps : 0, thread,
        report[1], code && code->path ? path_basename(code->path) : "anonymous memory");

    char here[49];
    processor_name(here);
    const char *there = trace_fact(engine->trace, "processor");
    if (there && !string_equal(there, here))
        return error_remedy(err, "replay on the kind of processor that recorded it (%s)", there);
    return error_remedy(err, "the trace was altered, or something changed the program's memory "
                             "unseen (another process, or a write to a file that it had mapped); "
                             "earlier positions are sound");
}
