// What the records say about a process without running it: its mappings, its threads, its end.
#pragma once

#include "base/map.h"
#include "format/trace.h"
#include "format/trace_record.h"

struct traced_mapping {
    uint64_t start, end;
    unsigned flags; // enum map_flags
    uint64_t file, offset;
    const char *path; // the file's, a label, or NULL
};

struct traced_thread {
    bool live;
    int64_t id;
    uint64_t serial; // from 1; unlike slots and ids, never used again
    char name[16];
};

struct traced_signal {
    int number, code;
    uint64_t address;
};

struct traced_vdso_function {
    uint64_t address, number;
};

struct missing_range {
    uint64_t start, end;
};

struct process_state {
    const struct trace *trace;
    struct string_map *strings; // the owner's; keeps labels and the auxiliary vector
    uint64_t clock;             // just after the last stop
    uint64_t time_ns;           // since 1970, as last logged
    int64_t pid;
    uint64_t home;
    const void *auxv;
    size_t auxv_size;
    VEC(struct traced_mapping) mappings; // sorted
    VEC(struct traced_thread) threads;   // by slot
    VEC(struct traced_vdso_function) vdso;
    VEC(struct missing_range) missing; // sorted; see missing.h
    size_t running;                    // slot
    uint64_t threads_started;
    uint64_t code_changes;      // grows when executable memory is mapped, changed or unmapped
    struct traced_signal fatal; // its number is 0 unless one has ended the process
    bool exited;
    int exit_status;
};

void process_state_deinit(struct process_state *state);
// `to` keeps its own `strings`; what `from` holds of its must outlive the copy.
void process_state_copy(struct process_state *to, const struct process_state *from);
void process_state_apply(struct process_state *state, const struct record *record);
const struct traced_mapping *process_state_mapping(const struct process_state *state,
                                                   uint64_t address);
bool traced_mapping_is_known(const struct traced_mapping *mapping); // the trace has its content
// The slot of the thread that a RECORD_NAME is about, once it has been applied.
size_t process_state_named(const struct process_state *state, const struct record *record);
bool process_state_is_free(const struct process_state *state, uint64_t start, uint64_t end);

// Applies every record of the trace. `visit`, unless NULL, sees each just after it has been
// applied.
struct error *process_state_scan(struct process_state *state,
                                 void (*visit)(const struct process_state *state,
                                               const struct record *record, void *context),
                                 void *context);
struct error *malformed_records(const struct chunk *chunk);
// As a shell gives it; 0 if the recording ended first.
int process_state_status(const struct process_state *state);
