#include "locks/lock_frames.h"

#include <string.h>

#include "base/strings.h"
#include "locks/bpf/records.h"

enum {
    LIBRARY_DEPTH = 5 // no more frames than this lie between a pthread function and its futex call
};

static bool is_glibc(const struct module *module)
{
    static const char *const names[] = {"libc.so*",  "libc-2.*", "libpthread*",
                                        "ld-linux*", "ld-2.*",   NULL};
    return module && wildcard_match_any(module->name, names);
}

static bool is_linked_statically(const struct target *target)
{
    vec_each (module, &target->modules)
        if (is_glibc(module))
            return false;
    return true;
}

static bool is_in_glibc(struct symbols *symbols, const struct machine_frame *frame)
{
    return is_glibc(target_module_at(symbols_target(symbols), frame->pc));
}

static const char *function_of(struct symbols *symbols, const struct machine_frame *frame)
{
    struct symbol symbol;
    bool named = symbols_covering(symbols, frame->pc - frame->is_return_address, &symbol);
    return named ? symbol.name : NULL;
}

bool lock_frames_wait_for_lock(struct symbols *symbols, const struct machine_frame *frames,
                               size_t count, uint32_t evidence)
{
    static const char *const locks[] = {"*lll_lock_wait*", "*pthread_mutex_*lock*",
                                        "*pthread_rwlock_*lock*", NULL};
    static const char *const others[] = {
        "syscall",        "runtime.*",       "*sem_*wait*", "*pthread_barrier*",
        "*pthread_once*", "*pthread_*join*", NULL,
    };
    if (!symbols)
        return evidence & EVIDENCE_LAYOUT;
    bool in_glibc = is_in_glibc(symbols, &frames[0]);
    if (!in_glibc && !is_linked_statically(symbols_target(symbols)))
        return false;
    for (size_t i = 0; i < MIN(count, LIBRARY_DEPTH); i++) {
        if (in_glibc && !is_in_glibc(symbols, &frames[i]))
            break;
        const char *function = function_of(symbols, &frames[i]);
        if (wildcard_match_any(function, locks))
            return true;
        if (wildcard_match_any(function, others))
            return false;
        // On its way out it takes the mutex again, and that is contention.
        if (function && wildcard_match("*pthread_cond_*wait*", function, false))
            return evidence & EVIDENCE_UNTIMED;
    }
    // In a static program with names, glibc's locks would have shown by now.
    return in_glibc || (evidence & EVIDENCE_LAYOUT && !function_of(symbols, &frames[0]));
}

bool lock_frames_is_wrapper(const char *function)
{
    static const char *const patterns[] = {
        "lll_*",
        "futex_*",
        "pthread_mutex_*",
        "pthread_rwlock_*",
        "pthread_cond_*",
        "condvar_*_lock",
        "*syscall_cancel*",
        "mtx_*lock",
        "gthread_*",
        "std::*mutex*::*lock*",
        "std::__glibcxx_rwlock_*",
        "std::__condvar::*",
        "std::condition_variable*::*wait*",
        "std::lock_guard*",
        "std::unique_lock*",
        "std::shared_lock*",
        "std::scoped_lock*",
        NULL,
    };
    if (!function)
        return false;
    function += string_starts(function, "__GI_") ? strlen("__GI_") : 0;
    return wildcard_match_any(function + strspn(function, "_"), patterns);
}

size_t lock_frames_in_library(struct symbols *symbols, const struct machine_frame *frames,
                              size_t count)
{
    size_t inside = 0;
    for (; inside + 1 < count; inside++) {
        const char *function = function_of(symbols, &frames[inside]);
        if (function ? !lock_frames_is_wrapper(function) : !is_in_glibc(symbols, &frames[inside]))
            break;
    }
    return inside;
}

const struct frame *lock_frames_tail_caller(struct symbols *symbols,
                                            const struct machine_frame *caller)
{
    struct symbol called;
    if (!caller->called || !symbols_covering(symbols, caller->called, &called) ||
        called.address != caller->called || is_glibc(called.module) ||
        lock_frames_is_wrapper(called.name) || string_ends(called.name, "@plt"))
        return NULL;
    const struct frame *frames;
    size_t count = symbols_frames_at(symbols, called.address, false, &frames);
    return &frames[count - 1];
}
