// POSIX locks and joins, from the arguments that gdb and lldb print.
#include <string.h>

#include "base/strings.h"
#include "format/listing/reader.h"

static const struct {
    const char *function;  // without glibc's prefixes
    enum wait_kind kind;   // WAIT_NONE for one that is only on the way to the kernel
    const char *parameter; // that holds the lock's address
} waiting_functions[] = {
    {"*futex*", WAIT_NONE, NULL},
    {"*syscall_cancel*", WAIT_NONE, NULL},
    {"kernel_vsyscall", WAIT_NONE, NULL},
    {"psynch_mutexwait", WAIT_NONE, NULL},
    {"L_*lock_*", WAIT_NONE, NULL},
    {"lll_*lock_elision", WAIT_NONE, NULL},
    {"lll_*lock_wait", WAIT_NONE, "futex"},
    {"lll_mutex_lock*", WAIT_MUTEX, "mutex"},
    {"pthread_mutex_*lock*", WAIT_MUTEX, "mutex"},
    {"gthread_*mutex_lock", WAIT_MUTEX, "__mutex"},
    {"std::mutex::lock", WAIT_MUTEX, "this"},
    {"std::recursive_mutex::lock", WAIT_MUTEX, "this"},
    {"pthread_rwlock_*rdlock*", WAIT_RWLOCK_READ, "rwlock"},
    {"pthread_rwlock_*wrlock*", WAIT_RWLOCK_WRITE, "rwlock"},
    {"std::__glibcxx_rwlock_rdlock", WAIT_RWLOCK_READ, "__rwlock"},
    {"std::__glibcxx_rwlock_wrlock", WAIT_RWLOCK_WRITE, "__rwlock"},
    {"pthread_*join*", WAIT_JOIN, "threadid"},
};

static const char *without_prefixes(const char *function)
{
    function += strspn(function, "_");
    if (string_starts(function, "GI_"))
        function += strlen("GI_");
    return function + strspn(function, "_");
}

// The value in "name=value" or "name=name@entry=value", and what follows it; else NULL.
static const char *find_argument(const char *arguments, const char *name, uint64_t *value)
{
    for (const char *at = arguments; (at = strstr(at, name)); at++) {
        const char *text = at + strlen(name), *end;
        if (at > arguments && is_word(at[-1]))
            continue;
        if (string_starts(text, "@entry"))
            text += strlen("@entry");
        if ((end = scan(text, "=0x%x", value)) || (end = scan(text, "=%d", value)))
            return end;
    }
    return NULL;
}

static void read_lock(struct reader *reader, const char *arguments, const char *parameter)
{
    struct wait *wait = &reader->current.thread.wait;
    uint64_t address;
    const char *rest = find_argument(arguments, parameter, &address);
    if (!rest || wait->address || address < 4096)
        return;
    wait->address = address;
    const char *symbol = scan(rest, " <", NULL), *end;
    if (symbol && (end = skip_brackets(symbol - 1, "<>")))
        wait->name = reader_string(reader, (struct span){symbol, end - 1});
}

void pthread_read_frame(struct reader *reader, const char *arguments)
{
    struct entry *entry = &reader->current;
    struct wait *wait = &entry->thread.wait;
    const struct frame *frame = vec_last(&reader->frames);
    if (entry->past_wait)
        return;
    if (!frame->function) { // libc without its symbols, or the vDSO
        entry->past_wait = reader->frames.count > 2;
        return;
    }
    const char *function = without_prefixes(frame->function);
    size_t i = 0;
    while (i < COUNT_OF(waiting_functions) &&
           !wildcard_match(waiting_functions[i].function, function, false))
        i++;
    if (i == COUNT_OF(waiting_functions) || strstr(function, "unlock") || strstr(function, "try")) {
        entry->past_wait = true;
        return;
    }
    enum wait_kind kind = waiting_functions[i].kind;
    // A thread that is in the locking function itself is not asleep. Old glibc made the system
    // call for joins and rwlocks there.
    if (kind == WAIT_MUTEX && reader->frames.count == 1) {
        entry->past_wait = true;
        return;
    }
    uint64_t value;
    if (kind)
        wait->kind = kind;
    if (find_argument(arguments, "abstime", &value))
        wait->timed |= value != 0;
    wait->timed |= kind && (strstr(function, "timed") || strstr(function, "_clock")) &&
                   !string_ends(function, "join_ex");
    if (!kind && find_argument(arguments, "expected", &value))
        reader->futex_value = value;
    if (kind != WAIT_JOIN && waiting_functions[i].parameter)
        read_lock(reader, arguments, waiting_functions[i].parameter);
    // A joiner sleeps while the other thread's id is in the futex word.
    if (kind == WAIT_JOIN && reader->futex_value > 2)
        entry->owner = (struct key){KEY_ID, reader->futex_value};
    else if (kind == WAIT_JOIN && find_argument(arguments, "threadid", &value))
        entry->owner = (struct key){KEY_HANDLE, value};
}
