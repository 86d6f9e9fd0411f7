// What the prompt's commands share: the evidence, the current thread and frame, and the output.
// A prompt command is a constant that any file registers with REGISTER(prompt_commands, ...).
#pragma once

#include "base/map.h"
#include "cli/evidence.h"
#include "report/text.h"

struct session {
    struct evidence *evidence; // borrowed; its members change, so keep no pointer to them
    const char *name;          // the TARGET operand
    struct text *out;          // where the running command writes; never assume standard output
    size_t thread;             // index of the current thread; past the end if there are none
    size_t frame;              // of that thread, counting inlined frames
    uint64_t generation;       // grows whenever the target changes
    uint64_t opened_ns;        // when the target was last opened, by monotonic_ns
    bool quit;
    // Private.
    int64_t thread_id;
    const char *command_text; // of the running command, for the caret
    unsigned depth;           // of commands that run commands
    struct map states;
};

// The sections of `help`.
enum prompt_group {
    PROMPT_ANALYSIS,
    PROMPT_THREADS,
    PROMPT_MEMORY,
    PROMPT_SYMBOLS,
    PROMPT_TIME_TRAVEL,
    PROMPT_DOTNET,
    PROMPT_SESSION,
    PROMPT_GROUPS,
};

// One use of a command. The strings last until it returns.
struct prompt_call {
    const char *name;      // the one of its names that was used, spelt as registered
    const char *modifiers; // the letters joined to the name: "nb" in knb
    const char *arguments; // without the spaces around them
};

struct prompt_command {
    // Separated by spaces, and matched in any case. A name that begins with ! also works
    // without it, unless another command has that name. A name may end in -, as in g-.
    const char *names;
    const char *modifiers; // letters that may be joined to a name; or NULL
    enum prompt_group group;
    const char *usage;   // "k[bcn] [COUNT]"
    const char *summary; // one short line
    const char *details; // whole lines for `help NAME`, or NULL
    bool repeats;        // at a terminal, an empty line runs it again without its arguments
    // Whether the arguments reach past any ; to the end of the line. NULL for never.
    bool (*takes_line)(const char *arguments);
    struct error *(*run)(struct session *session, const struct prompt_call *call);
};

DECLARE_REGISTRY(prompt_commands, struct prompt_command);

// `evidence` is open, and stays the caller's. Starts at the crashed thread, else the first.
void session_init(struct session *session, struct evidence *evidence, const char *name);
void session_deinit(struct session *session); // before the evidence is closed

// Runs the commands of a line, separated by ;, until one fails. They write to `out`; the error
// is not printed. A command may call this too.
struct error *session_execute(struct session *session, const char *line, struct text *out);

// An error with a caret under `position`, which points into the running command's arguments.
// Its number is EINVAL, which tells `~*e` that other threads would fare no better.
MUST_USE struct error *session_error_at(const struct session *session, const char *position,
                                        const char *format, ...) PRINTF_LIKE(3, 4);
// Fails unless only spaces are left at `rest`.
struct error *session_expect_end(const struct session *session, const char *rest);

// Long commands ask this often and return its error: Ctrl-C was pressed, or the output is gone.
struct error *session_check_interrupt(const struct session *session);
void session_set_interrupted(bool interrupted); // safe in a signal handler
bool session_interrupted(void);

// These fail with a message that says what this target lacks.
struct error *session_need_memory(const struct session *session);
struct error *session_need_thread(const struct session *session, const struct thread **out);
struct error *session_need_registers(const struct session *session, const struct registers **out);

void session_select_thread(struct session *session, size_t index); // and its innermost frame

// Describes the state that a group of commands keeps for each session. Define one as a constant.
struct session_part {
    size_t size;
    void (*target_changed)(void *state, struct session *session); // or NULL
    void (*deinit)(void *state);                                  // or NULL
};

// The part's state: zeroed on first use, and released before the target is.
void *session_state(struct session *session, const struct session_part *part);

// Call this after changing the target's memory, threads or modules in place, as a move in time
// does. The current thread is found again by its id. Earlier frames are void, and with
// `modules_changed` so are earlier symbols.
void session_target_changed(struct session *session, bool modules_changed);

// Opens the TARGET anew and drops every part's state. A failure leaves the session as it was.
struct error *session_reopen(struct session *session);
