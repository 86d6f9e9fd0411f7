// What the readers of each tool's lines share: the thread being read, the threads so far, and
// facts that are joined to them at the end.
#pragma once

#include "base/map.h"
#include "format/listing/listing.h"
#include "format/listing/records.h"

enum tool {
    TOOL_GDB,
    TOOL_PSTACK,
    TOOL_EU_STACK,
    TOOL_LLDB,
    TOOL_JSTACK,
    TOOL_WINDBG,
    TOOL_CLRSTACK,
    TOOL_DOTNET_STACK,
    TOOL_GO,
};

// How the text refers to a thread or a lock within one process.
enum key_kind {
    KEY_NONE,
    KEY_ID,
    KEY_NUMBER, // the debugger's own
    KEY_HANDLE, // a pthread_t
    KEY_NAME,   // an interned string
    KEY_LOCK_ADDRESS,
    KEY_LOCK_NAME,
    KEY_LOCK_WANTED_BY, // the lock that the thread with this number waits for
};

struct key {
    enum key_kind kind;
    uint64_t value;
};

struct identity {
    struct key number;
    int64_t id, pid;
    uint64_t handle;
    const char *label, *name;
};

// What the text says of a thread or a lock, apart from the stacks.
struct fact {
    size_t entry; // the thread's index plus one, or 0
    bool ambiguous;
    struct identity who; // from a table of threads
    uint64_t cpu_ns;
    uint64_t wanted;  // the lock that it waits for, by its registers or the JVM's summary
    struct key owner; // of a lock
    const char *name; // of a lock, or a thread's role
};

struct entry {
    struct listing_thread thread;
    struct identity who;
    enum tool tool;
    const char *command; // that printed it, if the prompt is in the text
    struct key owner;    // of what it waits for
    const uint64_t *stack_pointers, *held;
    size_t held_count;
    bool headed;        // else only a prompt or a trailer tells which thread it is
    bool keep_if_empty; // a header alone is a thread, not a table's row
    bool lost_top;      // its first frames are missing
    bool past_wait;     // the frames that could show a wait have been seen
    bool needs_owner;   // it may be waiting on something other than a lock
    bool dropped;
};

struct contended_monitor {
    unsigned process;
    uint64_t object;
    int64_t owner;
};

struct reader {
    struct arena *arena;
    struct listing *out;
    listing_demangler *demangler;
    struct string_map strings, facts;
    VEC(struct entry) entries;
    VEC(struct entry) echoes; // the last threads read, which only repeated known ones
    unsigned process;
    size_t process_start;     // index of its first entry
    int64_t pid;              // of the process, or 0
    const char *command;      // after the last prompt
    struct identity selected; // the debugger's current thread
    bool muted;               // what looks like a frame now is not part of a stack
    uint64_t lock;            // that the last lines were about
    bool past_java_start;     // so Java frames with no header are an exception's
    bool has_forced_deadlock; // in the summary of jhsdb or jstack -F
    const char *go_failure;   // the line that may have begun a panic
    const char *lock_operand; // what the source line of gdb's selected frame locks
    struct key crashed;       // the thread
    unsigned crashed_process;
    size_t crashed_at; // the number of entries then
    VEC(struct contended_monitor) monitors;
    size_t monitors_listed; // how many of them are from tables that were seen to end

    bool open; // the rest is about the thread being read
    struct entry current;
    VEC(struct frame) frames;
    u64_vec stack_pointers; // for each frame, or 0
    u64_vec held;           // addresses of the locks that it owns
    uint64_t frame_number, return_address;
    uint64_t released; // a monitor given up for a wait
    uint64_t futex_value;
    bool in_object_wait, blocked, in_lock_frame;
    bool past_java_stack; // what follows the last frame shows that a next one is not this thread's
    bool has_raw_stack;   // the lines after its first are a scan of the stack's words
};

// A lasting copy of the trimmed text, the same pointer for the same text; NULL if it is empty.
const char *reader_string(struct reader *reader, struct span text);
const char *reader_module(struct reader *reader, struct span path);
void reader_note(struct reader *reader, const char *note);
// Takes "file:line" or "file:line:column".
void reader_set_source(struct reader *reader, struct frame *frame, struct span text);

struct fact *reader_fact(struct reader *reader, struct key key); // of the current process
struct fact *reader_find_fact(const struct reader *reader, unsigned process, struct key key);
// Records a lock's owner. The first statement stands.
void reader_set_owner(struct reader *reader, struct key lock, struct key owner);

// Ends the thread being read, and starts one that has a header.
struct entry *reader_begin(struct reader *reader, enum tool tool, struct identity who);
// Makes sure that a thread is being read: the selected one, if there was no header.
void reader_ensure(struct reader *reader, enum tool tool);
// The same before a numbered frame. A number that does not rise starts another stack.
void reader_ensure_numbered(struct reader *reader, enum tool tool, uint64_t number);
void reader_add(struct reader *reader, struct frame frame, uint64_t stack_pointer);
void reader_end(struct reader *reader);

// What follows is another process, or the same one at a later time.
void reader_next_process(struct reader *reader);
void reader_prompt(struct reader *reader, const char *command);
void reader_resume(struct reader *reader);
void reader_crash(struct reader *reader, struct listing_crash crash, struct key thread);
// Records a crash if the signal that `text` starts with, by name or number, is a fatal one.
bool reader_signal(struct reader *reader, const char *text, struct key thread);

// Joins the facts to the threads and fills in the listing.
void reader_finish(struct reader *reader);

// Looks for a POSIX lock or join in the frame just added, whose arguments are given as printed.
void pthread_read_frame(struct reader *reader, const char *arguments);
// The frame of a line that starts with # and a number, in eu-stack's form.
void eu_stack_read_frame(struct reader *reader, struct record *record);
// Takes the "[file @ line]" that WinDbg and SOS put after a call site.
void windbg_read_source(struct reader *reader, struct frame *frame, const char *text);
bool windbg_site_continues(const char *text, const char *next);

extern const struct rule dotnet_rules[], eu_stack_rules[], gdb_rules[], goroutine_rules[],
    jstack_rules[], lldb_rules[], pstack_rules[], windbg_rules[], windbg_fact_rules[];
