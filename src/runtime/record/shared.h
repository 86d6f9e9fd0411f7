// What the recorder and the recording runtime agree on, beyond runtime/abi.h.
#pragma once

#include <poll.h>

#include "hindcast/record.h"
#include "runtime/abi.h"

enum {
    THREAD_BLOCK_SIZE = 128 * 1024, // aligned to its size, so a stack pointer finds its thread
    THREAD_OFFSET = 96 * 1024,      // of struct thread_start; the stacks lie below
    MARK_SIZE = 256,
    MAX_STREAM_FDS = 1024,
    MAX_VOLATILE_RANGES = 8192,
    KICK_VALUE = 0x68637374, // in a queued SIGBUS: "look at the control block"
};

// Far from where the kernel puts things, so that a program that maps an address again by hand
// does not find us there. It lies just below position-independent programs, the one such place
// that ThreadSanitizer and MemorySanitizer leave to the program.
#define OWN_MEMORY_HINT ((uint64_t)0x55 << 40)
#define OWN_MEMORY_SPAN ((uint64_t)0x54 << 32)

// How a thread was found. The recorder writes it before it sends the thread into the runtime.
struct thread_start {
    struct cpu_state cpu;
    uint64_t signal_mask;
    uint64_t rseq_address; // 0 if there is none
    uint32_t rseq_size, rseq_signature;
    // These concern the call at cpu.pc, if we have interrupted it. See unfinished.c.
    bool waiting;
    bool restart; // restart_syscall continues it
    uint64_t waited_ns, transferred;
};

// Of a thread that finishes a call natively, in the runtime's code; rbx points here. safe.S knows
// the layout, and a later recorder checks `magic` before it relies on it.
struct way_back {
    uint64_t transferred;
    uint64_t number, args[6], rbx, pc; // the program's, with the pc past its call
    uint64_t lingering;                // the address of presence.lingering
    uint64_t length_at, length_left;   // of sendmmsg's last message
    // While the rest of a socket's time-out is spent in poll.
    uint64_t magic, poll_pc, waited_ns;
    struct pollfd socket;
};
#define WAY_BACK_MAGIC 0x316b636162796177 // "wayback1"

// From these two, any recorder can tell what an earlier one has left in a process, and whether it
// is still in use. So their places and layouts must never change.
struct signature {
    uint64_t magic;
    uint64_t thread_blocks, thread_blocks_size;
    uint64_t recorder_alive; // the address of control.alive
    uint64_t memory_fd;      // open until the runtime has started
};
#define HOME_SIGNATURE (HOME_PRIVATE - 64)
#define SIGNATURE_MAGIC 0x74736163646e6968 // "hindcast"

struct presence {
    atomic_uint kickable;  // the signal handlers are the runtime's
    atomic_uint lingering; // threads that are finishing a call in the runtime's code
};
#define HOME_PRESENCE (HOME_SEEDS - 64)

enum record_request {
    REQUEST_START = REQUEST_FIRST_OWN, // every thread waits: take the image
    REQUEST_MAPPED,       // start, size, descriptor, offset, enum map_flags; answers a file id and
                          // enum mapped_answer
    REQUEST_FIND_MAPPING, // inode, address; answers the next private one's start, size or 0, access
    REQUEST_CAREFUL,      // pc, whether it is wanted; answers whether that was news
    REQUEST_EXEC,         // thread id; answers whether the new program will be recorded
    REQUEST_EXEC_FAILED,
    REQUEST_ENDED,      // enum end_reason, detail: the threads are about to run natively
    REQUEST_KEYFRAME,   // `volatile_ranges` is up to date; answers the bytes of log until the next
    REQUEST_WRITTEN,    // stream, address, size: the program has written this
    REQUEST_LEAVING,    // struct thread. Follows REQUEST_ENDED; answers whether the recorder helps
    REQUEST_INTERVAL,   // whether one opens or closes; answers false if it is too late for that
    REQUEST_CENSUS,     // the number of `live_slots`, whose registers are in their blocks
    REQUEST_FORKED,     // the child's id. It waits until `forks_served` moves on.
    REQUEST_CHILD_EXEC, // the id of a vfork child
    REQUEST_FILTER, // struct sock_fprog, about to be installed; answers whether we can live with it
    REQUEST_STACK_LIMIT, // the new one; answers the added room's start, size or 0, enum map_flags
    REQUEST_WATCH,       // start and end of new anonymous memory, for the userfaultfd
};

enum errand_bits {
    ERRAND_MARK = 1,
    ERRAND_CENSUS = 2,
};

enum mapped_answer {
    MAPPED_STORED,   // the trace has the file's content
    MAPPED_QUIET,    // the same, but it is worth watching for changes
    MAPPED_VOLATILE, // others may change it
    MAPPED_UNREAD,   // the runtime must log the content itself
};

enum end_reason {
    END_NONE,
    END_ASKED,
    END_RECORDER_GONE,
    END_SYSCALL,     // its number
    END_IOCTL,       // its request
    END_INSTRUCTION, // its address
    END_32_BIT,
    END_SINGLE_STEP,
    END_PRIVILEGED_EXEC,
    END_UNTRACEABLE_EXEC,
    END_SECCOMP,
    END_SHARED_ADDRESS_SPACE,
    END_HOME_TAKEN,
    END_NO_MEMORY,
    END_TOO_MANY_THREADS,
    END_VFORK_KILLED,
    END_NO_EXIT_WORD,
};

struct volatile_start {
    uint64_t start, end;
    unsigned access; // PROT_*
    bool log_whole;  // at the start, and not only as the program reads it
    int64_t shadow;  // at a keyframe: how far away the content is that a replay would have
};

struct record_control {
    // The log is a ring of whole records. These count every byte that ever passed. A record that
    // would not fit at the end goes to the start, and `log_lap_end` says where the last one ended.
    _Alignas(64) _Atomic uint64_t log_head;
    _Atomic uint64_t log_lap_end;
    // The RECORD_INTERRUPT for the latest call that may wait. It holds while the log ends at
    // `head`.
    struct {
        _Atomic uint64_t head, ticks, checksum, pc, sp;
    } wait;
    _Alignas(64) _Atomic uint64_t log_tail;
    struct bell log_filled, log_drained;

    _Alignas(64) atomic_uint stop_wanted;
    atomic_uint kicks;            // counted before and after each is sent
    _Atomic uint64_t keyframe_at; // a ring wants one once `log_head` is here; else 0
    bool watch_output, has_fsgsbase, has_userfault;
    bool may_ask_sockets; // no filter punishes getsockopt or poll
    bool will_return;     // the recorder expects to stop the process again
    uint64_t clock;       // at the start, and at the last stop

    uint64_t caught_at[32]; // by signal, on the time-stamp counter

    atomic_uint errands;
    char mark[MARK_SIZE];
    uint16_t live_slots[MAX_THREADS];
    atomic_uint forks_served;
    int twin; // its id in the process's namespace, or 0
    atomic_uint twin_released;

    // Set before the start.
    int memory_fd;
    uint64_t thread_blocks;
    uint32_t thread_count;
    uint32_t cpu_level;
    bool chaos, children, twin_wanted, manual;
    uint32_t trap_nonce; // of this recorder's module traps, or 0
    bool attached;       // the program has run natively, so it knows what the kernel really offers
    uint64_t seed;
    uint64_t vdso_clock_gettime; // or 0
    struct span vdso;            // with its data
    uint32_t volatile_count;
    struct volatile_start volatile_ranges[MAX_VOLATILE_RANGES];

    uint8_t stream[MAX_STREAM_FDS]; // 1 or 2 for a copy of standard output or error
    bool streams_are_one;           // both go to the same file, so their order matters
};

_Static_assert(sizeof(struct control) + sizeof(struct record_control) <= HOME_TABLES - HOME_CONTROL,
               "the control block fits its place");
