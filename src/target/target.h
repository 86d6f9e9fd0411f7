// One interface over every kind of evidence. A target offers what it has: memory, threads with
// registers or ready frames, modules. Analyses ask what is there, never which kind it is.
#pragma once

#include "base/arena.h"
#include "base/cpu.h"
#include "base/error.h"
#include "base/stack.h"
#include "base/vec.h"

enum os {
    OS_UNKNOWN,
    OS_LINUX,
    OS_LINUX_KERNEL,
    OS_WINDOWS,
    OS_MACOS,
};

// What the scheduler, or the tool that made a listing, said of a thread.
enum thread_state {
    THREAD_STATE_UNKNOWN,
    THREAD_RUNNING,
    THREAD_SLEEPING,
    THREAD_UNINTERRUPTIBLE,
    THREAD_STOPPED,
    THREAD_EXITED, // a main thread that has ended before the others
};

// What several looks at a busy thread showed. Dumps store these numbers.
enum thread_loop {
    LOOP_UNKNOWN,
    LOOP_COMPUTES, // ever new values
    LOOP_COUNTS,   // nothing new but one value, such as a count of attempts
    LOOP_REPEATS,  // nothing new
};

struct system_call {
    bool known;     // the thread is inside this call
    int64_t number; // in the numbering of the target's CPU
    uint64_t args[6];
};

// Registers beyond the general ones, laid out as in the ELF note of that type (NT_FPREGSET...).
struct register_set {
    uint32_t type;
    const void *data;
    size_t size;
};

struct thread {
    int64_t id;        // the OS id as the user sees it; 0 if unknown
    int64_t inner_id;  // the id inside its PID namespace, which lock words hold; 0 if the same
    const char *name;  // or NULL
    const char *label; // how a listing numbers it ("#4", "2c4c.a14"); NULL to use the id
    unsigned process;  // tells apart several processes in one listing
    enum thread_state state;
    struct registers registers;
    const struct register_set *register_sets; // of a live process: if kept stopped or singled out
    size_t register_set_count;
    struct system_call call;
    uint64_t teb;            // the address of a Windows thread's environment block; 0 if unknown
    uint64_t cpu_ns;         // CPU time used since it began; 0 if unknown
    uint64_t sampled_cpu_ns; // CPU time used within the target's `sample_ns`
    enum thread_loop loop;   // if it was busy within that time
    struct stack stack;      // ready frames, where the evidence has them; else unwind
    struct wait wait;        // only what the evidence states outright
};

enum module_format {
    MODULE_ELF,
    MODULE_PE,
    MODULE_KERNEL, // named by the kernel's own tables
};

struct module {
    const char *path; // as the target knew it
    const char *name; // the path's last part
    enum module_format format;
    uint64_t start, end;     // `start` is where offset 0 of the file is mapped
    const uint8_t *build_id; // NULL if unknown
    size_t build_id_size;
    bool is_main;
    // From a minidump. A PE module's build id is the GUID and age of its PDB.
    const char *debug_name; // under which a symbol store keeps its symbols; or NULL
    uint32_t timestamp;     // of a PE image
};

enum {
    REGION_READ = 1,
    REGION_WRITE = 2,
    REGION_EXECUTE = 4,
    REGION_SHARED = 8,
};

struct region {
    uint64_t start, end;
    uint64_t file_offset;
    const char *path; // a file, a label such as "[heap]", or NULL
    unsigned flags;
};

struct range {
    uint64_t start, end;
};

typedef VEC(struct range) range_vec;

struct crash {
    bool happened;
    size_t thread;      // index, or NO_THREAD
    const char *name;   // "SIGSEGV", "0xc0000005"
    const char *reason; // in words: "address not mapped"; or NULL
    int signal;         // 0 where there are none
    int code;           // its si_code
    bool has_address;
    uint64_t address; // that faulted
};

struct target;

// Any operation but `destroy` may be NULL.
struct target_ops {
    // Copies memory up to the first byte that is unavailable, and returns how much that was.
    size_t (*read)(struct target *target, uint64_t address, void *out, size_t size);
    // The very file that the module was mapped from, if the target can reach it; else -1.
    int (*open_module)(struct target *target, const struct module *module);
    // Another file as the target would see it, such as a debug file or a perf map; else -1.
    int (*open_file)(struct target *target, const char *path);
    // How many bytes, from the region's start, a dump must hold; the rest is in the mapped file or
    // is not to be dumped. Appends, in order, the parts of those bytes that may be other than zero.
    uint64_t (*dump_extent)(struct target *target, const struct region *region, range_vec *data);
    // Releases the back end and the structure that embeds `target`.
    void (*destroy)(struct target *target);
};

// What a higher layer keeps for as long as the target lasts, such as a runtime's reader.
struct target_attachment {
    void *state;
    void (*destroy)(void *state); // also tells the attachments apart
};

// Back ends embed this, zeroed, and fill in what they know.
struct target {
    const struct target_ops *ops;
    const char *kind;    // for people: "process", "core", "gdb listing"
    const char *command; // or NULL
    int64_t pid;         // 0 if unknown
    int64_t inner_pid;   // inside its PID namespace; 0 if the same
    enum cpu cpu;
    enum os os;
    uint64_t code_address_mask; // bits that sign a return address and must be cleared
    bool all_threads;           // no thread is missing, so an owner that is absent has exited
    uint64_t sample_ns;         // the time between two samples of CPU use; 0 if there was one
    uint64_t paused_ns;         // how long we kept it stopped
    uint64_t opened_at_ns;      // of a process, by monotonic_ns()
    uint64_t private_bytes;     // which it had then
    bool runs_on;               // its memory keeps changing; only the stacks were copied
    uint64_t moment;            // of one that can move in time, grows with each move; else 0
    const void *auxv;           // the ELF auxiliary vector, or NULL
    size_t auxv_size;
    const struct windows_process *windows; // see target/windows.h; or NULL
    struct crash crash;
    VEC(struct thread) threads;
    size_t running;             // the index of the thread that runs next in a recording; else 0
    VEC(struct module) modules; // by address
    VEC(struct region) regions; // by address; may be empty
    string_vec notes;           // what was lost or doubtful, for the report
    VEC(struct target_attachment) attachments;
    struct arena arena;
};

void target_destroy(struct target *target);
DEFINE_SCOPED(target_destroy, struct target *)

// Back ends call this once the modules and regions are in.
void target_sort(struct target *target);
// Adds a note, unless it is there already.
void target_note(struct target *target, const char *format, ...) PRINTF_LIKE(2, 3);

bool target_has_memory(const struct target *target);
size_t target_read_some(struct target *target, uint64_t address, void *out, size_t size);
MUST_USE bool target_read(struct target *target, uint64_t address, void *out, size_t size);
MUST_USE bool target_read_pointer(struct target *target, uint64_t address, uint64_t *out);

// An entry of the auxiliary vector (AT_ENTRY...), or 0.
uint64_t target_auxv(const struct target *target, uint64_t type);

const struct module *target_module_at(const struct target *target, uint64_t address);
const struct region *target_region_at(const struct target *target, uint64_t address);
