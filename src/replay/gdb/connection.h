// Between the server's own files.
#pragma once

#include "replay/gdb/files.h"
#include "replay/gdb/loader.h"
#include "replay/gdb/motion.h"
#include "replay/gdb/registers.h"
#include "replay/gdb/server.h"

#define GDB_READ_ONLY "a recording is read-only: gdb cannot change it or call its functions"

// No packet says which thread a step backwards is for. While gdb works by itself, it is the one
// that it last looked at. After a prompt, which gdb precedes by listing the threads, it is the one
// that stopped or one that was chosen, which gdb precedes by checking that thread and no other.
struct focus {
    int64_t thread, at_listing;
    unsigned checks; // since the listing
    bool prompted;
};

struct connection {
    struct timeline *timeline;
    struct wire *wire;
    const struct gdb_host *host;
    struct buffer reply;
    bool is_over;

    bool multiprocess, exec_events, swbreak, hwbreak; // what gdb understands
    int64_t thread, resumed_thread;                   // chosen by Hg and Hc; the second may be 0
    struct focus focus;
    enum gdb_vectors vectors;
    struct tls_layout tls;
    struct gdb_files files;
    struct buffer object; // that qXfer is reading

    struct motion motion;
    struct map breakpoint_types; // by address: a bit for each type of Z packet
    struct halt halt;
    // gdb resumes by itself after news of an exec or of libraries, and is then given `halt`.
    bool halt_is_held, held_for_any_resumption;
    struct resumption held_for;
    bool is_left_behind; // by `monitor`: gdb believes that it is still at `left_at`
    struct position left_at;
    uint64_t known_program, known_libraries; // stamps of what gdb was last told
};

// The handlers get what follows the packet's name, and append to `reply`.
struct error *gdb_malformed(void);
struct error *gdb_agree(struct connection *connection, const char *rest);

// resume.c
struct error *gdb_resume_threads(struct connection *connection, const char *rest);
struct error *gdb_run(struct connection *connection, const char *rest);
struct error *gdb_step(struct connection *connection, const char *rest);
struct error *gdb_run_with_signal(struct connection *connection, const char *rest);
struct error *gdb_step_with_signal(struct connection *connection, const char *rest);
struct error *gdb_go_back(struct connection *connection, const char *rest);
int64_t gdb_current_thread(const struct connection *connection);

// thread_locals.c
struct error *gdb_take_symbol(struct connection *connection, const char *rest);
struct error *gdb_find_thread_local(struct connection *connection, const char *rest);

// breakpoints.c, with watchpoints and catchpoints
struct error *gdb_insert_breakpoint(struct connection *connection, const char *rest);
struct error *gdb_remove_breakpoint(struct connection *connection, const char *rest);
struct error *gdb_catch_system_calls(struct connection *connection, const char *rest);
void gdb_forget_breakpoints(struct connection *connection);
bool gdb_is_hardware_breakpoint(const struct connection *connection, uint64_t address);

// stops.c
void gdb_stops_init(struct connection *connection);
void gdb_hold_new_position(struct connection *connection, struct position before);
uint64_t gdb_libraries_stamp(const struct timeline *timeline);
struct error *gdb_report_halt(struct connection *connection, const char *rest);
struct error *gdb_resume(struct connection *connection, const struct resumption *how);
struct error *gdb_pass_signals(struct connection *connection, const char *rest);

// objects.c
struct error *gdb_transfer(struct connection *connection, const char *rest);
void gdb_put_thread(const struct connection *connection, int64_t id, struct buffer *out);
// `vectors` may be NULL. Fails if the thread does not exist at this position.
struct error *gdb_thread_registers(struct connection *connection, int64_t id, struct cpu_state *cpu,
                                   struct packed_vectors *vectors);
