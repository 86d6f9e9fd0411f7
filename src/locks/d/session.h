// Running a checked program: the consumer. What is to be printed goes to a listener.
#pragma once

#include "locks/d/totals.h"

struct d_listener {
    // Around the actions of one firing.
    void (*begin_record)(void *context, const struct d_record *record);
    void (*end_record)(void *context);
    // printf() and trace(); `values` holds a slot for each of the action's values.
    void (*values)(void *context, const struct d_action *action, const uint8_t *values);
    // printa(); `action` is NULL for what is left at the end.
    void (*table)(void *context, const struct d_action *action, const struct d_table *table);
    void (*fault)(void *context, const struct d_record *record);
    void (*drops)(void *context, enum d_drop kind, uint64_t count);
    void *context;
};

struct d_session;

// Compiles and attaches. See d_kernel_open for `warning`.
struct error *d_session_open(struct d_program *program, struct d_listener listener,
                             struct d_session **out, struct error **warning);
void d_session_close(struct d_session *session);
DEFINE_SCOPED(d_session_close, struct d_session *)

// Fires BEGIN and lets the other probes fire.
void d_session_begin(struct d_session *session);
// Takes in records and fires the ticks that are due. Returns how long the caller may sleep, in ns.
uint64_t d_session_work(struct d_session *session);
bool d_session_exited(const struct d_session *session);
int d_session_status(const struct d_session *session); // from exit(); else 0
// Stops the probes and fires END.
void d_session_end(struct d_session *session);
// Hands over the aggregations that printa() never printed.
void d_session_print_rest(struct d_session *session);
