#include "record/leftovers.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "record/mappings.h"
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
    search->memory = proc_open_file(dir, 0, "mem", O_RDWR);
    SCOPED(error_free) struct error *err = mappings_init(&search->mappings, dir, pid);
    if (!err)
        mappings_refresh(&search->mappings);
}

static bool is_home_file(const struct mapping *mapping)
{
    return string_equal(mapping->region.path, "/memfd:" HOME_FILE_NAME) ||
           string_equal(mapping->region.path, "/memfd:" HOME_FILE_NAME " (deleted)");
}

static bool read_presence(const struct search *search, const struct mapping *code,
                          struct presence *out)
{
    return is_home_file(code) && !code->region.file_offset &&
           fd_pread_all(search->memory, out, sizeof *out, code->region.start + HOME_PRESENCE) &&
           out->magic == PRESENCE_MAGIC;
}

static bool has_recorder(const struct search *search, const struct presence *presence)
{
    uint32_t word;
    return presence->kickable &&
           fd_pread_all(search->memory, &word, sizeof word, presence->recorder_alive) &&
           word & FUTEX_TID_MASK;
}

bool leftovers_are_recorded(int dir, pid_t pid)
{
    DEFER(search_deinit) struct search search = {0};
    search_init(&search, dir, pid);
    struct presence presence;
    vec_each (mapping, &search.mappings.all)
        if (read_presence(&search, mapping, &presence) && has_recorder(&search, &presence))
            return true;
    return false;
}

static enum leftovers judge(const struct search *search, const struct held_process *hold,
                            uint64_t home, const struct presence *presence)
{
    if (has_recorder(search, presence))
        return LEFTOVERS_RECORDED;
    if (presence->kickable) { // while the threads are stopped, that cannot change
        siginfo_t kick = {.si_signo = SIGBUS, .si_code = SI_QUEUE};
        kick.si_int = KICK_VALUE;
        SYS(rt_sigqueueinfo, hold->pid, SIGBUS, &kick);
        return LEFTOVERS_ORPHANED;
    }
    bool in_use = presence->lingering;
    vec_each (thread, &hold->threads) {
        if (thread->regs.rsp - presence->thread_blocks < presence->thread_blocks_size)
            return LEFTOVERS_ORPHANED;
        in_use |= thread->regs.rip - home < HOME_PRIVATE;
    }
    return in_use ? LEFTOVERS_IN_USE : LEFTOVERS_NONE;
}

// In a forked child, the program may have put its own memory between our parts.
static struct error *unmap(struct remote_calls *calls, const struct search *search,
                           const struct mapping *code, const struct presence *presence)
{
    uint64_t home = code->region.start;
    vec_each (mapping, &search->mappings.all)
        if (mapping != code && is_home_file(mapping) && mapping->inode == code->inode)
            TRY(REMOTE_CALL(calls, NULL, munmap, mapping->region.start,
                            mapping->region.end - mapping->region.start));
    // Should we die between these two, nobody may take the blocks' range for ours again.
    TRY(REMOTE_CALL(calls, NULL, munmap, home, HOME_SEEDS));
    return REMOTE_CALL(calls, NULL, munmap, presence->thread_blocks, presence->thread_blocks_size);
}

static bool remove_one(struct search *search, struct held_process *hold, const struct mapping *code,
                       const struct presence *presence)
{
    const struct mapping *vdso = mappings_labelled(&search->mappings, "[vdso]");
    struct remote_calls calls;
    SCOPED(error_free)
    struct error *err = vdso ? remote_calls_begin(&calls, &hold->threads.items[0], search->memory,
                                                  vdso->region.end, "")
                             : error_new("it has no vDSO");
    if (err)
        return false;
    err = unmap(&calls, search, code, presence);
    remote_calls_end(&calls);
    return !err;
}

enum leftovers leftovers_remove(struct held_process *hold)
{
    DEFER(search_deinit) struct search search = {0};
    search_init(&search, hold->dir, hold->pid);
    enum leftovers worst = LEFTOVERS_NONE;
    struct presence presence;
    vec_each (mapping, &search.mappings.all)
        if (read_presence(&search, mapping, &presence)) {
            enum leftovers state = judge(&search, hold, mapping->region.start, &presence);
            worst = MAX(worst, state);
        }
    if (worst > LEFTOVERS_IN_USE)
        return worst;
    vec_each (mapping, &search.mappings.all)
        if (read_presence(&search, mapping, &presence) &&
            !judge(&search, hold, mapping->region.start, &presence) &&
            !remove_one(&search, hold, mapping, &presence))
            worst = LEFTOVERS_IN_USE;
    return worst;
}
