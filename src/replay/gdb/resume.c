// Reads the packets that run or step; stops.c carries them out.
#include "base/strings.h"
#include "replay/gdb/connection.h"

// The signals that gdb would deliver are ignored: the recording has decided them.
struct error *gdb_resume_threads(struct connection *connection, const char *rest)
{
    struct resumption how = {0};
    size_t actions = 0;
    bool covers_all = false; // a thread takes the leftmost action that matches it
    for (; wire_take(&rest, ";"); actions++) {
        struct resumption action = {0};
        uint64_t signal;
        bool valid = true;
        action.steps = *rest != 'c' && *rest != 'C';
        if (wire_take(&rest, "r"))
            valid = wire_take_pair(&rest, &action.range_start, &action.range_end);
        else if (wire_take(&rest, "C") || wire_take(&rest, "S"))
            valid = wire_take_number(&rest, &signal);
        else
            valid = wire_take(&rest, "c") || wire_take(&rest, "s");
        if (!valid || (wire_take(&rest, ":") && !wire_take_thread(&rest, &action.thread)))
            return gdb_malformed();
        bool is_overruled = covers_all || (action.thread && action.thread == how.thread);
        if (!actions || (action.steps && !how.steps && !is_overruled))
            how = action;
        covers_all |= !action.thread;
    }
    if (*rest || !actions)
        return gdb_malformed();
    how.alone = actions == 1 && how.thread;
    if (how.steps && !how.thread)
        how.thread = connection->thread;
    return gdb_resume(connection, &how);
}

int64_t gdb_current_thread(const struct connection *connection)
{
    return connection->focus.prompted ? connection->focus.thread : connection->thread;
}

static struct error *resume_plainly(struct connection *connection, bool backwards, bool steps)
{
    int64_t alone = connection->resumed_thread;
    return gdb_resume(
        connection,
        &(struct resumption){.backwards = backwards,
                             .steps = steps,
                             .alone = alone != 0,
                             .thread = alone || !steps ? alone : gdb_current_thread(connection)});
}

struct error *gdb_run(struct connection *connection, const char *rest)
{
    return *rest ? error_new(GDB_READ_ONLY) : resume_plainly(connection, false, false);
}

struct error *gdb_step(struct connection *connection, const char *rest)
{
    return *rest ? error_new(GDB_READ_ONLY) : resume_plainly(connection, false, true);
}

struct error *gdb_run_with_signal(struct connection *connection, const char *rest)
{
    uint64_t signal;
    return wire_take_number(&rest, &signal) ? gdb_run(connection, rest) : gdb_malformed();
}

struct error *gdb_step_with_signal(struct connection *connection, const char *rest)
{
    uint64_t signal;
    return wire_take_number(&rest, &signal) ? gdb_step(connection, rest) : gdb_malformed();
}

struct error *gdb_go_back(struct connection *connection, const char *rest)
{
    bool steps = string_equal(rest, "s");
    return steps || string_equal(rest, "c") ? resume_plainly(connection, true, steps) : NULL;
}
