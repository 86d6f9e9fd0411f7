// Starts recording a process that is already running, or refuses before it has been changed.
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/crew.h"
#include "record/intervals.h"
#include "record/leftovers.h"
#include "record/living.h"
#include "target/live.h"

enum {
    MOST_ATTEMPTS = 100,
    MOST_ATTEMPTS_WHILE_STUCK = 3,
    MOST_ATTEMPTS_AMID_EXECS = 20,
    RETRY_US = 20000,
    SPARE_DESCRIPTORS = 64,
};

static struct error *uses_ring(const char *kind, const char *remedy)
{
    return error_remedy(
        error_new("it uses %s, through which the kernel writes to its memory unseen", kind),
        "start it under `hindcast record`, which tells it that there is none%s", remedy);
}

static struct error *uses_io_uring(void)
{
    return uses_ring("io_uring",
                     ", or turn that off in the program (for Node.js: UV_USE_IO_URING=0)");
}

static struct error *check_descriptors(int dir, pid_t pid)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    prlimit(pid, RLIMIT_NOFILE, NULL, &limit);
    uint64_t taken = 0;
    int fd = proc_open_file(dir, living_thread(dir), "fd", O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    bool found = false;
    for (struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        char link[32] = "";
        (void)!readlinkat(fd, entry->d_name, link, sizeof link - 1);
        found = string_equal(link, "anon_inode:[io_uring]");
        taken += entry->d_name[0] != '.' && strtoull(entry->d_name, NULL, 10) < limit.rlim_cur;
    }
    if (folder)
        closedir(folder);
    if (found)
        return uses_io_uring();
    if (taken < limit.rlim_cur)
        return NULL;
    return error_remedy(error_new("it has used up its %" PRIu64 " file descriptors, and the "
                                  "recorder needs one for a moment",
                                  taken),
                        "raise its limit with `prlimit --pid %d --nofile=%" PRIu64 ":`", pid,
                        taken + SPARE_DESCRIPTORS);
}

static struct error *check_mappings(int dir, pid_t pid)
{
    DEFER(mappings_deinit) struct mappings mappings = {0};
    SCOPED(error_free) struct error *unreadable = mappings_init(&mappings, dir, pid);
    if (unreadable)
        return live_refusal(dir, pid, 0, unreadable->number);
    if (mappings_labelled(&mappings, "anon_inode:[io_uring]"))
        return uses_io_uring();
    if (mappings_labelled(&mappings, "/[aio]") || mappings_labelled(&mappings, "/[aio] (deleted)"))
        return uses_ring("asynchronous I/O (io_setup)", "");
    if (!mappings.all.count)
        return live_ended(pid);
    return NULL;
}

static struct error *check_shadow_stack(int dir)
{
    DEFER(buffer_deinit) struct buffer status = {0};
    proc_read(dir, living_thread(dir), "status", &status);
    if (!strstr(buffer_text(&status), "\nx86_Thread_features:\tshstk"))
        return NULL;
    return error_remedy(error_new("it runs with a shadow stack"),
                        "start it under `hindcast record`, or without glibc.cpu.hwcaps=SHSTK");
}

static struct error *already_recorded(pid_t pid)
{
    return error_remedy(error_new("it is already being recorded"),
                        "end that recording with `hindcast stop %d`", pid);
}

static struct error *check_program(int dir, pid_t pid)
{
    TRY(check_mappings(dir, pid));
    TRY(check_descriptors(dir, pid));
    TRY(check_shadow_stack(dir));
    return leftovers_are_recorded(dir, pid) ? already_recorded(pid) : NULL;
}

struct error *attach_check(pid_t pid)
{
    SCOPED(close) int dir = proc_open(pid);
    struct proc_status status;
    if (live_is_32_bit(dir))
        return error_remedy(error_new("cannot record process %d: it is a 32-bit program", pid),
                            "record its x86-64 build");
    TRY(live_check(dir, pid));
    if (proc_read_status(dir, 0, &status) && status.pid != pid)
        return error_remedy(
            error_new("%d is a thread, and only a whole process can be recorded", pid),
            "attach to %d", (int)status.pid);
    SCOPED(close) int memory = living_open_memory(dir, O_RDWR);
    if (memory < 0 && !status.is_zombie)
        return live_refusal(dir, pid, 0, errno);
    return error_wrap(check_program(dir, pid), "cannot record process %d", pid);
}

// Such a thread can be stopped like any other, but would never come into the runtime.
static struct error *check_workers(int dir)
{
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(dir, &tids);
    struct proc_stat stat;
    vec_each (tid, &tids)
        if (proc_read_stat(dir, (int64_t)*tid, &stat) && stat.is_kernel_worker)
            return error_remedy(error_new("its thread %" PRIu64
                                          " is a worker of the kernel's (io_uring, vhost or "
                                          "KVM), which writes to its memory unseen",
                                          *tid),
                                "turn that off in the program");
    return NULL;
}

// A stop cuts a blocked write short, and only a new runtime can do the rest of it.
static struct error *check_room(int dir, pid_t pid)
{
    DEFER(mappings_deinit) struct mappings mappings = {0};
    SCOPED(error_free) struct error *unreadable = mappings_init(&mappings, dir, pid);
    uint64_t address;
    SCOPED(error_free)
    struct error *err = unreadable ? NULL : inject_find_room(&mappings, &address);
    struct leftover_count left = err ? leftovers_count(dir, pid) : (struct leftover_count){0};
    if (!err || left.idle)
        return NULL;
    if (!left.busy)
        return error_remedy(TAKE(err), "start it under `hindcast record`");
    return error_remedy(error_new("the memory of %u earlier recordings is in use by a call that "
                                  "is still under way, and there is no room for more",
                                  left.busy),
                        "try again once that is over; `hindcast why %d` shows it", pid);
}

// A filter must be known before the first call that is made in the process's name.
struct error *attach_hold(struct recorder *recorder)
{
    struct held_process *hold = &recorder->hold;
    TRY(check_workers(recorder->dir));
    TRY(check_room(recorder->dir, recorder->pid));
    struct error *err = hold_capture(hold);
    DEFER(vec_deinit) VEC(struct tracee) stopped = {0};
    vec_each (thread, &hold->threads)
        if (thread->stopped)
            vec_push(&stopped, *thread);
    bool may_call = stopped.count && (!err || err->number == EAGAIN);
    struct error *refusal =
        may_call ? inject_check_filters(recorder, stopped.items, stopped.count) : NULL;
    if (refusal) {
        error_free(err);
        err = refusal;
    }
    if (err && may_call && !refusal)
        inject_release(recorder);
    else if (err)
        hold_release(hold);
    return err;
}

static struct error *check_held(struct recorder *recorder, enum leftovers *left)
{
    *left = leftovers_remove(&recorder->hold);
    return *left == LEFTOVERS_RECORDED ? already_recorded(recorder->pid)
                                       : check_mappings(recorder->dir, recorder->pid);
}

static int attempts_after(const struct recorder *recorder, const struct error *err)
{
    if (err->number == ESRCH && !recorder_process_ended(recorder))
        return MOST_ATTEMPTS_AMID_EXECS;
    return err->number == EAGAIN ? MOST_ATTEMPTS_WHILE_STUCK : 1;
}

static struct error *hold_idle_process(struct recorder *recorder)
{
    for (int attempt = 1;; attempt++) {
        enum leftovers left = LEFTOVERS_NONE;
        recorder->paused_at = monotonic_ns();
        SCOPED(error_free) struct error *err = attach_hold(recorder);
        if (!err && !(err = check_held(recorder, &left)) && left < LEFTOVERS_LEAVING)
            return NULL;
        if (left <= LEFTOVERS_LEAVING)
            inject_release(recorder);
        else
            hold_release(&recorder->hold);
        if (err && attempt >= attempts_after(recorder, err))
            return err->number == ESRCH ? live_ended(recorder->pid) : TAKE(err);
        if (attempt == MOST_ATTEMPTS)
            return error_remedy(error_new("it has not yet left an earlier recording"),
                                "if it is stopped, let it continue first");
        usleep(RETRY_US);
    }
}

static struct error *begin(struct recorder *recorder)
{
    struct held_process *hold = &recorder->hold;
    bool record = true;
    struct error *err = recorder->intervals ? intervals_decide(recorder, &record) : NULL;
    if (err || !record) {
        hold->threads.items[0].kill_on_release &= err != NULL;
        inject_release(recorder);
        recorder->paused_at = 0;
        return err;
    }
    err = inject_runtime(recorder, hold->threads.items, hold->threads.count);
    hold_forget(hold);
    return err;
}

struct error *attach_start(struct recorder *recorder)
{
    TRY(hold_idle_process(recorder));
    recorder->ran_natively = true;
    return begin(recorder);
}

struct error *attach_start_held(struct recorder *recorder)
{
    TRY(inject_check_filters(recorder, recorder->hold.threads.items, recorder->hold.threads.count));
    return begin(recorder);
}

struct error *record_attach(const struct record_options *options, pid_t pid,
                            struct record_result *out)
{
    TRY(attach_check(pid));
    TRY(error_wrap(filters_check_readable(pid), "cannot record process %d", pid));
    DEFER(crew_deinit) struct crew crew;
    crew_init(&crew, options);
    crew_catch_interrupts();
    DEFER(recorder_deinit) struct recorder recorder;
    TRY(recorder_init(&recorder, &crew,
                      &(struct subject){pid, .mode = "attach", .is_first = true}));
    facts_write_start(&recorder);
    struct error *err = attach_start(&recorder);
    if (err) {
        recorder_discard(&recorder);
        return error_wrap(err, "cannot record process %d", pid);
    }
    while (recorder_serve(&recorder))
        continue;
    recorder_conclude(&recorder);
    *out = (struct record_result){.trace_failed = !crew_wait(&crew)};
    return NULL;
}
