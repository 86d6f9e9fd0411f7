// A running process as a target.
#include "target/live.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "target/elf_image.h"
#include "target/system_call.h"

static int live_open_file(struct target *target, const char *path)
{
    return file_open_in_root(CONTAINER_OF(target, struct live, target)->root, path);
}

static int live_open_module(struct target *target, const struct module *module)
{
    const struct live *live = CONTAINER_OF(target, struct live, target);
    const struct region *region = target_region_at(target, module->start);
    if (!region || !region->path || region->path[0] != '/')
        return -1;
    // These two lead to the mapped file even when it was replaced. The first needs privileges.
    char path[64];
    snprintf(path, sizeof path, "map_files/%" PRIx64 "-%" PRIx64, region->start, region->end);
    int fd = proc_open_file(live->dir, 0, path, O_RDONLY);
    if (fd < 0 && module->is_main)
        fd = proc_open_file(live->dir, live->speaker, "exe", O_RDONLY);
    if (fd >= 0 || (path_is_deleted(region->path) && !module->build_id))
        return fd;
    fd = elf_module_open(live->root, module);
    // The paths of a process under chroot are given from our root.
    return fd < 0 && module->build_id ? elf_module_open(AT_FDCWD, module) : fd;
}

static void live_destroy(struct target *target)
{
    struct live *live = CONTAINER_OF(target, struct live, target);
    live_release(live);
    close_scoped(&live->dir);
    close_scoped(&live->memory);
    close_scoped(&live->root);
    close_scoped(&live->pagemap);
    vec_deinit(&live->held);
    vec_deinit(&live->copies);
    free(live->pool);
    page_cache_deinit(&live->cache);
    map_deinit(&live->dump_policies);
    free(live);
}

static const struct target_ops live_ops = {
    .read = live_read,
    .open_module = live_open_module,
    .open_file = live_open_file,
    .dump_extent = live_dump_extent,
    .destroy = live_destroy,
};

// The user may have named any thread of the process.
static struct error *find_process(struct live *live, int64_t id)
{
    SCOPED(close) int named = proc_open(id);
    struct proc_status status = {.pid = id};
    proc_read_status(named, 0, &status);
    live->target.pid = status.pid;
    live->dir = proc_open(status.pid);
    TRY(live_check(live->dir, status.pid));
    if (proc_read_status(live->dir, 0, &status)) {
        live->target.inner_pid = status.inner_id;
        live->target.private_bytes = status.private_bytes;
    }
    live->target.opened_at_ns = monotonic_ns();
    return NULL;
}

// What is opened here goes on working when the speaker exits.
static bool open_through(struct live *live, int64_t tid)
{
    struct target *target = &live->target;
    DEFER(buffer_deinit) struct buffer auxv = {0};
    struct proc_stat stat;
    errno = ESRCH;
    if (!proc_read_stat(live->dir, tid, &stat) || proc_thread_state(stat.state) == THREAD_EXITED)
        return false;
    live->speaker = tid;
    live->memory = proc_open_file(live->dir, tid, "mem", O_RDONLY);
    if (live->memory < 0)
        return false;
    live->pagemap = proc_open_file(live->dir, tid, "pagemap", O_RDONLY);
    live->root = proc_open_file(live->dir, tid, "root", O_PATH);
    target->command = proc_read_command(live->dir, tid, &target->arena);
    if (proc_read(live->dir, tid, "auxv", &auxv)) {
        target->auxv = arena_copy(&target->arena, auxv.data, auxv.size);
        target->auxv_size = auxv.size;
    }
    return true;
}

static struct error *open_address_space(struct live *live)
{
    if (open_through(live, live->target.pid))
        return NULL;
    int error_number = errno;
    DEFER(vec_deinit) u64_vec tids = {0};
    if (error_number == ESRCH)
        proc_list_threads(live->dir, &tids);
    vec_each (tid, &tids) {
        if (open_through(live, (int64_t)*tid))
            return NULL;
        error_number = errno;
    }
    return live_refusal(live->dir, live->target.pid, 0, error_number);
}

// Drops the threads that ended meanwhile, but for the main one, which stays as a zombie.
// Returns how many are alive.
static size_t settle_threads(struct live *live)
{
    struct target *target = &live->target;
    size_t kept = 0, alive = 0;
    for (size_t i = 0; i < target->threads.count; i++) {
        struct thread thread = target->threads.items[i];
        struct live_thread held = live->held.items[i];
        if (held.hold == HOLD_GONE) {
            if (thread.id != target->pid)
                continue;
            thread.state = THREAD_EXITED;
            thread.registers = (struct registers){0};
            thread.call = (struct system_call){0};
        } else if (!thread.registers.known && held.hold != HOLD_NEVER) {
            target_note(target, "thread %" PRId64 " did not stop in time; its stack is unknown",
                        thread.id);
        }
        alive += held.hold != HOLD_GONE;
        thread_resolve_call(target, &thread);
        target->threads.items[kept] = thread;
        live->held.items[kept++] = held;
    }
    target->threads.count = live->held.count = kept;
    return alive;
}

// Whether the process has mapped stacks or code since its regions were read.
static bool regions_are_stale(const struct live *live)
{
    const struct cpu_info *cpu = cpu_info(host_cpu);
    vec_each (thread, &live->target.threads)
        if (thread->registers.known &&
            (!target_region_at(&live->target, thread->registers.value[cpu->sp]) ||
             !target_region_at(&live->target, thread->registers.value[cpu->pc])))
            return true;
    return live->found_late_threads || live->options.keep_stopped;
}

// `memory` stays with the address space that it was opened on, and is empty once that is gone.
static bool address_space_lasts(const struct live *live)
{
    char byte;
    return live->target.auxv_size && pread(live->memory, &byte, 1, 0) != 0;
}

static struct error *examine(struct live *live, int64_t id)
{
    struct target *target = &live->target;
    TRY(find_process(live, id));
    TRY(open_address_space(live));
    live_survey(live);
    TRY(live_capture(live));
    if (!settle_threads(live))
        return live_ended(target->pid);
    if (!target->all_threads)
        target_note(target, "threads were being started so fast that some may be missing");
    target->all_threads &= !live->options.only_threads;
    if (regions_are_stale(live))
        proc_read_regions(live->dir, live->speaker, target);
    elf_modules_find(target);
    return address_space_lasts(live) ? NULL : live_ended(target->pid);
}

static struct error *live_open(struct target_source *source, const struct target_options *options,
                               struct target **out)
{
    struct live *live = xmalloc(sizeof *live);
    *live = (struct live){
        .target = {.ops = &live_ops, .kind = "process", .cpu = host_cpu, .os = OS_LINUX},
        .options = *options,
        .dir = -1,
        .memory = -1,
        .root = -1,
        .pagemap = -1,
    };
    SCOPED(target_destroy) struct target *target = &live->target;
    target->runs_on = !options->keep_stopped;
    TRY(examine(live, source->pid));
    *out = TAKE(target);
    return NULL;
}

static const struct target_opener opener = {.rank = OPENER_SIGNATURE, .open = live_open};
REGISTER(target_openers, opener);
