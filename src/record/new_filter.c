// A seccomp filter that the program installs while it is recorded. The recording goes on under it
// if it spares all that we do in the process, and otherwise ends just before.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "record/recorder.h"
#include "runtime/sys.h"

// The runtime makes the program's calls, so their place is not the program's.
static bool depends_on_place(const struct buffer *program)
{
    const struct sock_filter *steps = (const void *)program->data;
    for (size_t i = 0; i < program->size / sizeof *steps; i++) {
        uint32_t value = steps[i].k;
        if (steps[i].code == (BPF_LD | BPF_W | BPF_ABS) &&
            value - offsetof(struct seccomp_data, instruction_pointer) < sizeof(uint64_t))
            return true;
        if (steps[i].code == (BPF_RET | BPF_K) &&
            (value & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRAP)
            return true;
    }
    return false;
}

static bool spares_what_is_in_use(const struct filters *added, const struct record_control *shared)
{
    if (shared->twin &&
        !(FILTERS_ALLOW(added, wait4, 1, 0, __WCLONE) && FILTERS_ALLOW(added, kill, 1, SIGKILL)))
        return false;
    return !shared->has_userfault || keyframes_may_watch(added);
}

static struct error *check(const struct recorder *recorder, const struct filters *added)
{
    TRY(filters_check(added, recorder->ran_natively));
    if (depends_on_place(added->programs.items))
        return error_new("its seccomp filter traps calls, or looks at where they are made");
    if (!spares_what_is_in_use(added, recorder->image->shared))
        return error_new("its seccomp filter blocks wait4, kill, msync, mremap or madvise");
    return NULL;
}

bool new_filter_admit(struct recorder *recorder, uint64_t address)
{
    struct image *image = recorder->image;
    struct sock_fprog header;
    DEFER(buffer_deinit) struct buffer program = {0};
    if (!fd_pread_all(image->memory, &header, sizeof header, address) || !header.len)
        return false;
    size_t size = header.len * sizeof *header.filter;
    if (!fd_pread_all(image->memory, buffer_extend(&program, size), size, (uint64_t)header.filter))
        return false;
    DEFER(filters_deinit) struct filters added = {0};
    filters_add(&added, &program);
    SCOPED(error_free) struct error *err = check(recorder, &added);
    if (err) {
        recorder_stop(recorder, "the program confines itself, and %s", err->message);
        return false;
    }
    filters_add(&recorder->filters, added.programs.items);
    image->shared->may_ask_sockets = filters_spare_sockets(&recorder->filters);
    return true;
}
