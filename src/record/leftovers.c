#include "record/leftovers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "record/beacon.h"
#include "record/living.h"
#include "record/remote_calls.h"
#include "target/proc.h"
#include "translate/home.h"

struct search {
    int memory;
    struct mappings mappings;
};

static void search_deinit(struct search *search)
{
    close_scoped(&search->memory);
    mappings_deinit(&search->mappings);
}

static void search_init(struct search *search, int dir, pid_t pid)
{
    search->memory = living_open_memory(dir, O_RDWR);
    SCOPED(error_free) struct error *err = mappings_init(&search->mappings, dir, pid);
    if (!err)
        mappings_refresh(&search->mappings);
}

static bool is_home_file(const struct mapping *mapping)
{
    return string_equal(mapping->region.path, "/memfd:" HOME_FILE_NAME) ||
           string_equal(mapping->region.path, "/memfd:" HOME_FILE_NAME " (deleted)");
}

struct remnant {
    const struct mapping *code;
    struct signature signature;
    struct presence presence;
};

static bool read_remnant(const struct search *search, const struct mapping *code,
                         struct remnant *out)
{
    uint64_t home = code->region.start;
    out->code = code;
    return is_home_file(code) && !code->region.file_offset &&
           fd_pread_all(search->memory, &out->signature, sizeof out->signature,
                        home + HOME_SIGNATURE) &&
           out->signature.magic == SIGNATURE_MAGIC &&
           fd_pread_all(search->memory, &out->presence, sizeof out->presence, home + HOME_PRESENCE);
}

static bool has_recorder(const struct search *search, const struct remnant *remnant)
{
    uint32_t word;
    return remnant->presence.kickable &&
           fd_pread_all(search->memory, &word, sizeof word, remnant->signature.recorder_alive) &&
           word & FUTEX_TID_MASK;
}

bool leftovers_are_recorded(int dir, pid_t pid)
{
    DEFER(search_deinit) struct search search = {0};
    search_init(&search, dir, pid);
    struct remnant remnant;
    vec_each (mapping, &search.mappings.all)
        if (read_remnant(&search, mapping, &remnant) && has_recorder(&search, &remnant))
            return true;
    return beacon_has_recorder(search.memory, &search.mappings);
}

struct leftover_count leftovers_count(int dir, pid_t pid)
{
    DEFER(search_deinit) struct search search = {0};
    search_init(&search, dir, pid);
    struct leftover_count count = {0};
    struct remnant remnant;
    vec_each (mapping, &search.mappings.all) {
        if (!read_remnant(&search, mapping, &remnant))
            continue;
        count.busy += remnant.presence.lingering != 0;
        count.idle += remnant.presence.lingering == 0;
    }
    return count;
}

static enum leftovers judge(const struct search *search, const struct held_process *hold,
                            const struct remnant *remnant)
{
    if (has_recorder(search, remnant))
        return LEFTOVERS_RECORDED;
    if (remnant->presence.kickable) { // while the threads are stopped, that cannot change
        siginfo_t kick = {.si_signo = SIGBUS, .si_code = SI_QUEUE};
        kick.si_int = KICK_VALUE;
        SYS(rt_sigqueueinfo, hold->pid, SIGBUS, &kick);
        vec_each (thread, &hold->threads) // without one, it would take our stop for the end
            if (thread->start.transferred)
                SYS(rt_tgsigqueueinfo, hold->pid, thread->tid, SIGBUS, &kick);
        return LEFTOVERS_ORPHANED;
    }
    bool in_use = remnant->presence.lingering;
    vec_each (thread, &hold->threads) {
        if (thread->regs.rsp - remnant->signature.thread_blocks <
            remnant->signature.thread_blocks_size)
            return LEFTOVERS_LEAVING;
        in_use |= thread->regs.rip - remnant->code->region.start < HOME_PRIVATE;
    }
    return in_use ? LEFTOVERS_IN_USE : LEFTOVERS_NONE;
}

static bool has_thread_blocks(struct search *search, const struct signature *signature)
{
    uint64_t end = signature->thread_blocks + signature->thread_blocks_size;
    const struct mapping *first = mappings_at(&search->mappings, signature->thread_blocks);
    const struct mapping *last = mappings_at(&search->mappings, end - 1);
    return first && last && !first->inode && !last->inode &&
           !(last->region.flags & MAP_FLAG_ACCESS);
}

// A recorder may have died at any step of putting this in or taking it out, and so may we. In a
// forked child, the program may have put its own memory between the parts.
static struct error *unmap(struct remote_calls *calls, struct search *search, int dir,
                           const struct remnant *remnant)
{
    const struct signature *signature = &remnant->signature;
    const struct mapping *code = remnant->code;
    struct stat file;
    char link[64] = "";
    SCOPED(free) char *name = xasprintf("fd/%" PRIu64, signature->memory_fd);
    if (readlinkat(dir, name, link, sizeof link - 1) > 0 && string_equal(link, code->region.path) &&
        fstatat(dir, name, &file, 0) == 0 && file.st_ino == code->inode)
        TRY(REMOTE_CALL(calls, NULL, close, signature->memory_fd));
    if (has_thread_blocks(search, signature))
        TRY(REMOTE_CALL(calls, NULL, munmap, signature->thread_blocks,
                        signature->thread_blocks_size));
    vec_each (mapping, &search->mappings.all)
        if (mapping != code && is_home_file(mapping) && mapping->inode == code->inode)
            TRY(REMOTE_CALL(calls, NULL, munmap, mapping->region.start,
                            mapping->region.end - mapping->region.start));
    return REMOTE_CALL(calls, NULL, munmap, code->region.start,
                       MAX(code->region.end - code->region.start, HOME_SEEDS));
}

static bool remove_one(struct search *search, struct held_process *hold, uint64_t vdso_end,
                       const struct remnant *remnant)
{
    struct remote_calls calls;
    SCOPED(error_free)
    struct error *err =
        remote_calls_begin(&calls, hold->threads.items, search->memory, vdso_end, "");
    if (err)
        return false;
    SCOPED(close) int dir = living_dir(hold->dir);
    err = unmap(&calls, search, dir, remnant);
    remote_calls_end(&calls);
    return !err;
}

enum leftovers leftovers_remove(struct held_process *hold)
{
    DEFER(search_deinit) struct search search = {0};
    search_init(&search, hold->dir, hold->pid);
    const struct mapping *vdso = mappings_labelled(&search.mappings, "[vdso]");
    if (!vdso)
        return LEFTOVERS_NONE;
    vec_each (thread, &hold->threads) // it is still on its way out of a dead recorder's call
        if (vdso->region.end - thread->regs.rip <= CALL_STUB_SIZE)
            return LEFTOVERS_ORPHANED;
    enum leftovers worst = LEFTOVERS_NONE;
    struct remnant remnant;
    vec_each (mapping, &search.mappings.all) {
        enum leftovers state = read_remnant(&search, mapping, &remnant)
                                   ? judge(&search, hold, &remnant)
                                   : LEFTOVERS_NONE;
        worst = MAX(worst, state);
    }
    if (worst > LEFTOVERS_IN_USE)
        return worst;
    vec_each (mapping, &search.mappings.all)
        if (read_remnant(&search, mapping, &remnant) && !judge(&search, hold, &remnant) &&
            !remove_one(&search, hold, vdso->region.end, &remnant))
            worst = LEFTOVERS_IN_USE;
    return worst;
}
