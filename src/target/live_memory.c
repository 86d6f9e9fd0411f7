// What must agree with the registers is copied during the stop: the stacks, and the locks that
// threads wait on. Everything else is read from the running process when it is asked for.
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/order.h"
#include "base/strings.h"
#include "target/live.h"

enum {
    RED_ZONE = 128,
    LOCK_REACH = 64,                // on either side of a futex word: all of any pthread lock
    FOREIGN_STACK_SIZE = 32 * 1024, // of a stack whose top is unknown
    POOL_BASE = 16 << 20,
    POOL_PER_THREAD = 4 * 1024,
    USUAL_STACK_SIZE = 2560,
};

bool live_region_is_device(const struct region *region)
{
    return region->path && string_starts(region->path, "/dev/") &&
           !string_starts(region->path, "/dev/shm/") && !string_starts(region->path, "/dev/zero") &&
           !string_starts(region->path, "/dev/hugepages/");
}

// /proc's `mem` also reaches a device's registers, where a mere read can have effects.
static size_t read_process(struct target *target, uint64_t address, void *out, size_t size)
{
    const struct live *live = CONTAINER_OF(target, struct live, target);
    size_t done = 0;
    while (done < size && address + done <= INT64_MAX) {
        const struct region *region = target_region_at(target, address + done);
        if (region && live_region_is_device(region))
            break;
        size_t step = region ? MIN(size - done, region->end - address - done) : size - done;
        ssize_t got = pread(live->memory, (char *)out + done, step, (off_t)(address + done));
        if (got <= 0)
            break;
        done += got;
    }
    return done;
}

static const struct copy *first_copy_ending_after(const struct live *live, uint64_t address)
{
    size_t index = vec_count_up_to(&live->copies, end, address);
    return index < live->copies.count ? &live->copies.items[index] : NULL;
}

size_t live_read(struct target *target, uint64_t address, void *out, size_t size)
{
    struct live *live = CONTAINER_OF(target, struct live, target);
    if (live->options.keep_stopped)
        return page_cache_read(&live->cache, target, read_process, address, out, size);
    size_t done = 0;
    for (size_t step = 1; step && done < size; done += step) {
        uint64_t next = address + done;
        const struct copy *copy = first_copy_ending_after(live, next);
        if (copy && copy->start <= next) {
            step = MIN(size - done, copy->end - next);
            memcpy((char *)out + done, copy->bytes + (next - copy->start), step);
        } else {
            step = copy ? MIN(size - done, copy->start - next) : size - done;
            step = read_process(target, next, (char *)out + done, step);
        }
    }
    return done;
}

void live_prepare_copies(struct live *live)
{
    if (live->options.keep_stopped)
        return;
    live->pool_size = POOL_BASE + live->held.count * POOL_PER_THREAD;
    live->pool = xmalloc(live->pool_size);
    memset(live->pool, 1, live->held.count * USUAL_STACK_SIZE); // take the page faults now
    vec_reserve(&live->copies, 2 * live->held.count);
}

// Plans a copy, as far as it lies in the region of `inside`.
static void want(struct live *live, uint64_t inside, uint64_t before, uint64_t after)
{
    const struct region *region = target_region_at(&live->target, inside);
    struct region unknown = {.start = ALIGN_DOWN(inside, 4096), .end = UINT64_MAX};
    if (!region)
        region = &unknown;
    vec_push(&live->copies, (struct copy){.start = inside - MIN(before, inside - region->start),
                                          .end = inside + MIN(after, region->end - inside)});
}

// The stack that the thread began on. The C library puts the thread pointer at its top.
static struct range home_stack(const struct live *live, const struct thread *thread,
                               struct range main_stack)
{
    if (thread->id == live->target.pid)
        return main_stack;
    unsigned number = host_cpu == CPU_X86_64 ? X64_FS_BASE : A64_TPIDR;
    uint64_t top = thread->registers.value[number];
    const struct region *region = target_region_at(&live->target, top);
    return region ? (struct range){region->start, top} : (struct range){0};
}

// A handler on an alternate stack, or a coroutine, has saved the stack pointer that it left.
static uint64_t deepest_pointer_into(struct live *live, uint64_t sp, struct range home)
{
    uint64_t words[FOREIGN_STACK_SIZE / sizeof(uint64_t)], deepest = home.end;
    size_t size = read_process(&live->target, ALIGN_DOWN(sp, sizeof *words), words, sizeof words);
    for (size_t i = 0; i < size / sizeof *words; i++)
        if (words[i] >= home.start && words[i] < deepest)
            deepest = words[i];
    return deepest;
}

static void want_stacks(struct live *live, const struct thread *thread, struct range main_stack)
{
    uint64_t sp = thread->registers.value[cpu_info(host_cpu)->sp];
    struct range home = home_stack(live, thread, main_stack);
    if (sp < home.start || sp >= home.end) {
        want(live, sp, RED_ZONE, FOREIGN_STACK_SIZE);
        sp = home.end ? deepest_pointer_into(live, sp, home) : 0;
    }
    if (sp < home.end)
        want(live, sp, RED_ZONE, home.end - sp);
}

static void plan_copies(struct live *live)
{
    struct range main_stack = {0};
    vec_each (region, &live->target.regions)
        if (string_equal(region->path, "[stack]"))
            main_stack = (struct range){region->start, region->end};
    for (size_t i = 0; i < live->held.count; i++) {
        const struct thread *thread = &live->target.threads.items[i];
        if (live->held.items[i].hold == HOLD_GONE || !thread->registers.known)
            continue;
        want_stacks(live, thread, main_stack);
        // Elsewhere than on x86-64, the call is not known until the code has been read.
        if (thread->call.known &&
            (thread->call.number == SYS_futex || thread->call.number == SYS_restart_syscall))
            want(live, thread->call.args[0], LOCK_REACH, LOCK_REACH);
        else if (host_cpu == CPU_AARCH64 && thread->registers.value[8] == SYS_futex)
            want(live, thread->registers.value[A64_X0], LOCK_REACH, LOCK_REACH);
    }
}

// Shortens the longest copies until all fit. A deep stack loses its outer frames, which are the
// least likely to change before they are read from the running process.
static void fit_pool(struct live *live)
{
    for (uint64_t limit = live->pool_size;; limit /= 2) {
        uint64_t total = 0;
        vec_each (copy, &live->copies) {
            copy->end = copy->start + MIN(copy->end - copy->start, limit);
            total += copy->end - copy->start;
        }
        if (total <= live->pool_size)
            return;
    }
}

static void merge_copies(struct live *live)
{
    vec_sort(&live->copies, compare_u64);
    struct copy *kept = live->copies.items;
    vec_each (copy, &live->copies) {
        if (copy->start <= kept->end)
            kept->end = MAX(kept->end, copy->end);
        else
            *++kept = *copy;
    }
    if (live->copies.count)
        live->copies.count = kept + 1 - live->copies.items;
}

// Fills copies from `first` on with one call, and returns how many it dealt with.
static size_t fill_batch(struct live *live, struct copy *first, size_t count)
{
    struct iovec remote[IOV_MAX], local = {first->bytes, 0};
    for (size_t i = 0; i < count; i++) {
        remote[i] = (struct iovec){(void *)first[i].start, first[i].end - first[i].start};
        local.iov_len += remote[i].iov_len;
    }
    ssize_t result = process_vm_readv((pid_t)live->speaker, &local, 1, remote, count, 0);
    size_t got = MAX(result, 0);
    for (size_t i = 0; i < count; got -= remote[i++].iov_len) {
        if (got < remote[i].iov_len) {
            first[i].end = first[i].start + read_process(&live->target, first[i].start,
                                                         first[i].bytes, remote[i].iov_len);
            return i + 1;
        }
    }
    return count;
}

void live_make_copies(struct live *live)
{
    plan_copies(live);
    fit_pool(live);
    merge_copies(live);
    uint8_t *next = live->pool;
    vec_each (copy, &live->copies) {
        copy->bytes = next;
        next += copy->end - copy->start;
    }
    for (size_t done = 0; done < live->copies.count;)
        done += fill_batch(live, &live->copies.items[done],
                           MIN(live->copies.count - done, (size_t)IOV_MAX));
}
