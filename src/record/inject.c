// Puts the runtime into a stopped process and sends its threads there.
#include <fcntl.h>
#include <inttypes.h>
#include <linux/kcmp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/embedded.h"
#include "record/intervals.h"
#include "record/socket_waits.h"
#include "record/transfers.h"
#include "record/twin.h"
#include "target/proc.h"

EMBEDDED(record_runtime);

enum {
    HIGHEST_HOME = 0x7a000000, // ends below where AddressSanitizer's shadow begins
    LOWEST_HOME = 0x10000000,
    HOME_STEP = 0x1000000,
};

#define THREAD_BLOCKS_SIZE ((uint64_t)MAX_THREADS * THREAD_BLOCK_SIZE)

// What has been made in the process so far, for taking it back.
struct injection {
    struct remote_calls calls;
    uint64_t fd, home, thread_blocks;
    bool has_fd;
};

static struct error *map_home(struct injection *made, uint64_t address)
{
    struct remote_calls *calls = &made->calls;
    TRY(REMOTE_CALL(calls, &made->home, mmap, address, HOME_SIZE, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED_NOREPLACE, made->fd));
    TRY(REMOTE_CALL(calls, NULL, mmap, address, HOME_PRIVATE, PROT_READ | PROT_EXEC,
                    MAP_SHARED | MAP_FIXED, made->fd));
    return REMOTE_CALL(calls, NULL, mmap, address + HOME_PRIVATE, HOME_SEEDS - HOME_PRIVATE,
                       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, UINT64_MAX);
}

static struct error *map_thread_blocks(struct injection *made, uint64_t address, size_t count)
{
    TRY(REMOTE_CALL(&made->calls, &made->thread_blocks, mmap, address, THREAD_BLOCKS_SIZE,
                    PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE,
                    UINT64_MAX));
    return REMOTE_CALL(&made->calls, NULL, mprotect, address, count * THREAD_BLOCK_SIZE,
                       PROT_READ | PROT_WRITE);
}

static void take_back(struct injection *made)
{
    if (made->thread_blocks)
        error_free(
            REMOTE_CALL(&made->calls, NULL, munmap, made->thread_blocks, THREAD_BLOCKS_SIZE));
    if (made->home)
        error_free(REMOTE_CALL(&made->calls, NULL, munmap, made->home, HOME_SIZE));
    if (made->has_fd)
        error_free(REMOTE_CALL(&made->calls, NULL, close, made->fd));
}

static uint64_t thread_address(const struct image *image, size_t slot)
{
    return image->shared->thread_blocks + slot * THREAD_BLOCK_SIZE + THREAD_OFFSET;
}

// .NET, for one, writes to copies of its streams that it made long before an attach.
static void find_stream_copies(const struct recorder *recorder, struct record_control *shared)
{
    for (int fd = STDERR_FILENO + 1; fd < MAX_STREAM_FDS; fd++) {
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO && !shared->stream[fd]; stream++) {
            if (syscall(SYS_kcmp, recorder->pid, recorder->pid, KCMP_FILE, stream, fd) == 0)
                shared->stream[fd] = shared->stream[stream];
        }
    }
}

static void configure(const struct recorder *recorder, struct record_control *shared)
{
    shared->clock = recorder->clock;
    shared->cpu_level = recorder->options.cpu_level;
    shared->chaos = recorder->options.chaos;
    intervals_configure(recorder->intervals, shared);
    shared->children = recorder->options.children;
    shared->will_return = recorder_will_return(recorder);
    shared->attached = recorder->ran_natively;
    shared->may_ask_sockets = filters_spare_sockets(&recorder->filters);
    shared->streams_are_one = recorder->streams_are_one;
    memcpy(shared->stream, recorder->stream, sizeof shared->stream);
    if (recorder->ran_natively)
        find_stream_copies(recorder, shared);
    if (getrandom(&shared->seed, sizeof shared->seed, GRND_NONBLOCK) < 0)
        shared->seed = monotonic_ns();
}

struct error *inject_find_room(struct mappings *mappings, uint64_t *address)
{
    for (*address = HIGHEST_HOME; *address >= LOWEST_HOME; *address -= HOME_STEP)
        if (mappings_free(mappings, *address, *address + HOME_SIZE))
            return NULL;
    return error_new("it has no free address range below 2 GB, which the recorder needs");
}

static struct error *build_home(struct recorder *recorder, struct image *image,
                                struct injection *made, struct tracee *threads, size_t count)
{
    uint64_t address;
    TRY(inject_find_room(&image->mappings, &address));
    int fd;
    TRY(remote_memory_file(&made->calls, recorder->dir, &made->fd, &fd));
    made->has_fd = true;
    TRY(home_create(fd, address, record_runtime_start, EMBEDDED_SIZE(record_runtime),
                    &image->home));
    struct signature *signature = (struct signature *)(image->home->memory + HOME_SIGNATURE);
    *signature =
        (struct signature){SIGNATURE_MAGIC, OWN_MEMORY_HINT, THREAD_BLOCKS_SIZE,
                           address + HOME_CONTROL + offsetof(struct control, alive), made->fd};
    while (!mappings_free(&image->mappings, signature->thread_blocks,
                          signature->thread_blocks + THREAD_BLOCKS_SIZE))
        signature->thread_blocks -= THREAD_BLOCKS_SIZE;
    uint64_t thread_blocks = signature->thread_blocks;
    TRY(map_home(made, address));
    TRY(map_thread_blocks(made, thread_blocks, count));

    image->translator = translator_create(image->home, &image->guest, false);
    struct record_control *shared = image->shared = (void *)image->home->control->own;
    configure(recorder, shared);
    shared->memory_fd = (int)made->fd;
    shared->thread_blocks = made->thread_blocks;
    shared->thread_count = (uint32_t)count;
    bool written = true;
    for (size_t i = 0; i < count && written; i++) {
        struct thread_start *start = &threads[i].start;
        start->waited_ns = threads[i].wait_began ? monotonic_ns() - threads[i].wait_began : 0;
        written = fd_pwrite_all(image->memory, start, sizeof *start, thread_address(image, i));
    }
    return written ? NULL : error_errno("cannot write to the process");
}

// Unless it `stays`, the runtime lets the threads out again at once.
static struct error *prepare(struct recorder *recorder, struct image *image, struct tracee *threads,
                             size_t count, bool stays)
{
    const struct mapping *vdso = mappings_labelled(&image->mappings, "[vdso]");
    if (!vdso)
        return error_remedy(error_new("it has no vDSO"), "boot the kernel without vdso=0");
    if (count > MAX_THREADS)
        return error_new("it has more than %d threads", MAX_THREADS);
    struct injection made = {0};
    TRY(remote_calls_begin(&made.calls, &threads[0], image->memory, vdso->region.end,
                           HOME_FILE_NAME));
    made.calls.filters = &recorder->filters;
    struct error *err = build_home(recorder, image, &made, threads, count);
    if (err) {
        take_back(&made);
    } else if (stays) {
        image->shared->twin_wanted = twin_is_advisable(recorder);
        keyframes_prepare(recorder, image, &made.calls);
    } else {
        image->shared->stop_wanted = true;
    }
    remote_calls_end(&made.calls);
    return err;
}

struct error *inject_check_filters(struct recorder *recorder, const struct tracee *threads,
                                   size_t count)
{
    filters_deinit(&recorder->filters);
    recorder->filters = (struct filters){0};
    struct error *unread = filters_read(&recorder->filters, recorder->dir, threads, count);
    // Filters are only ever added, so as many as it inherited are those very ones.
    uint64_t present = unread ? filters_count(recorder->dir, threads, count) : 0;
    if (recorder->filters_are_inherited)
        recorder->inherited_filters = present;
    recorder->filters_are_inherited = false;
    if (unread && (!present || present != recorder->inherited_filters))
        return unread;
    recorder->filters.has_ours = unread != NULL;
    error_free(unread);
    return filters_check(&recorder->filters, threads->start.rseq_address);
}

// The first thread goes first: it lets the others out again if we die before they all come.
static void send_in(const struct image *image, struct tracee *threads, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tracee_send(&threads[i], home_entry_point(image->home), thread_address(image, i));
    for (size_t i = 0; i < count; i++)
        tracee_detach(&threads[i]);
}

struct error *inject_runtime(struct recorder *recorder, struct tracee *threads, size_t count)
{
    SCOPED(image_destroy) struct image *image = NULL;
    struct error *err = image_create(recorder, &image);
    if (!err)
        err = prepare(recorder, image, threads, count, true);
    if (err) {
        for (size_t i = 0; i < count; i++)
            tracee_release(&threads[i]);
        return err;
    }
    image_survey(recorder, image);
    send_in(image, threads, count);
    recorder->image = TAKE(image);
    return NULL;
}

bool inject_release(struct recorder *recorder)
{
    struct held_process *hold = &recorder->hold;
    DEFER(vec_deinit) VEC(struct tracee) cut = {0};
    for (size_t i = hold->threads.count; i-- > 0;) {
        if (!transfer_was_cut_short(&hold->threads.items[i], recorder->dir) &&
            !socket_wait_needs_runtime(recorder, &hold->threads.items[i]))
            continue;
        vec_push(&cut, hold->threads.items[i]);
        hold->threads.items[i] = hold->threads.items[--hold->threads.count];
    }
    SCOPED(image_destroy) struct image *image = NULL;
    SCOPED(error_free) struct error *err = cut.count ? image_create(recorder, &image) : NULL;
    if (cut.count && !err)
        err = prepare(recorder, image, cut.items, cut.count, false);
    hold_release_stopped(hold); // first, for the reason given there
    if (cut.count && !err)
        send_in(image, cut.items, cut.count);
    else
        vec_each (thread, &cut)
            tracee_release(thread);
    hold_release(hold);
    return cut.count && !err;
}
