#include "dotnet/clr.h"

#include <errno.h>
#include <inttypes.h>
#include <strings.h>
#include <unistd.h>

#include "base/strings.h"
#include "dotnet/clr_types.h"
#include "target/open.h"

enum {
    PE_AMD64 = 0x8664,
    PE_ARM64 = 0xaa64,
    GC_POLL_US = 2000,
    GC_PATIENCE_S = 10,
};

bool dotnet_is_runtime(const char *module_name)
{
    static const char *const names[] = {"libcoreclr.so", "coreclr.dll", "clr.dll", "mscorwks.dll",
                                        "libcoreclr.dylib"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(module_name, names[i]) == 0)
            return true;
    return false;
}

static const struct module *find_runtime(const struct target *target)
{
    vec_each (module, &target->modules)
        if (dotnet_is_runtime(module->name))
            return module;
    return NULL;
}

bool dotnet_present(const struct target *target)
{
    return find_runtime(target) != NULL;
}

// Leaves only the arena, which callers' results point into.
static void shut(struct clr *clr)
{
    clr_resume(clr);
    dac_destroy(clr->dac);
    dac_file_close(&clr->file);
    error_free(clr->failure);
    clr_lines_deinit(clr);
    map_each (entry, &clr->files)
        close_scoped(&(int){(int)entry->value.number - 1});
    struct map *maps[] = {&clr->types,   &clr->modules,       &clr->methods, &clr->files,
                          &clr->statics, &clr->static_values, &clr->waits};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_deinit(maps[i]);
    *clr = (struct clr){clr->target, clr->target, .file = {.fd = -1, .runtime = -1},
                        .arena = clr->arena};
}

static void clr_destroy(void *state)
{
    struct clr *clr = state;
    shut(clr);
    arena_deinit(&clr->arena);
    free(clr);
}

static struct error *too_early(const char *state)
{
    struct error *err =
        error_remedy(error_new("the .NET runtime (libcoreclr.so) %s at this position", state),
                     "if this is a .NET program, and not a single-file one, go to a later "
                     "position: TRACE@50%%, or `!tt 50` at the prompt");
    err->number = ENODATA;
    return err;
}

static struct error *lacks_memory(const char *what)
{
    return error_remedy(error_new("this recording does not hold %s", what),
                        "if it is a ring that was smaller than the program, it has only the memory "
                        "that its window touches: record with a larger --max-file");
}

struct error *dotnet_not_loaded(void)
{
    return too_early("is not loaded");
}

static struct error *check_supported(const struct target *target, const struct module *runtime)
{
    if (target->os == OS_WINDOWS || target->os == OS_MACOS)
        return error_remedy(
            error_new("this is a %s dump, and its .NET heap can be read only by that system's DAC",
                      target->os == OS_WINDOWS ? "Windows" : "macOS"),
            "there, save the output of `dumpheap -stat` from dotnet-dump, or collect with "
            "dotnet-gcdump; `hindcast heap` and `hindcast leak` read both");
    if (!target_has_memory(target))
        return error_remedy(error_new("this %s holds no memory", target->kind),
                            "give the process, or a core from `hindcast dump PID -o FILE`");
    if (!runtime && target->moment)
        return dotnet_not_loaded();
    if (!runtime)
        return error_remedy(
            error_new("this %s has not loaded a .NET runtime (libcoreclr.so)", target->kind),
            "`hindcast ps` lists .NET processes; single-file and Native AOT programs are not read");
    return NULL;
}

static struct error *read_globals(struct clr *clr)
{
    if (DAC_CALL(clr->dac, clr->sos, SOS_GLOBALS, DAC_OUT(&clr->globals)) && clr->globals.free &&
        clr->globals.string && clr->globals.exception)
        return NULL;
    return clr->target->moment && !dac_failure(clr->dac) && !clr->lacked_memory
               ? too_early("is still starting")
               : clr_unanswered(clr, "the runtime's basic types");
}

static struct error *start(struct clr *clr, const char *dac_path)
{
    struct target *target = clr->target;
    const struct module *runtime = find_runtime(target);
    TRY(check_supported(target, runtime));
    clr->runtime = *runtime;
    clr->module = &clr->runtime;
    TRY(dac_locate(target, clr->module, dac_path, &clr->file));
    struct dac_source source = clr_dac_source(clr);
    struct error *err =
        dac_start(clr->file.fd, &source, clr->module->start,
                  target->cpu == CPU_AARCH64 ? PE_ARM64 : PE_AMD64, &clr->dac, &clr->process);
    if (err && target->moment && (clr->lacked_memory || err->number == ENODATA)) {
        error_free(err);
        return clr->lacked_memory ? lacks_memory("the runtime's data")
                                  : too_early("is still starting");
    }
    if (err)
        return error_remedy(error_wrap(err, "cannot use the DAC %s", clr->file.path), "%s",
                            clr->file.runtime < 0
                                ? "put the libcoreclr.so that ran beside the DAC, or use --sysroot"
                                : "name the runtime's own libmscordaccore.so with --dac FILE, on a "
                                  "machine with its kind of processor and C library");
    clr->sos = dac_query(clr->dac, clr->process, &iid_sos);
    clr->sos6 = dac_query(clr->dac, clr->process, &iid_sos6);
    clr->sos8 = dac_query(clr->dac, clr->process, &iid_sos8);
    clr->sos12 = dac_query(clr->dac, clr->process, &iid_sos12);
    clr->sos14 = dac_query(clr->dac, clr->process, &iid_sos14);
    return read_globals(clr);
}

// Types stay where they are, but the memory of a method that was made at run time is used again.
static void follow(struct clr *clr, const char *dac_path)
{
    const struct module *runtime = find_runtime(clr->target);
    if (!clr->sos || dac_failure(clr->dac) || dac_was_restarted(clr->dac) || !runtime ||
        runtime->start != clr->runtime.start || clr->failure) {
        shut(clr);
        clr->failure = start(clr, dac_path);
        return;
    }
    clr->lacked_memory = false;
    clr_refresh(clr);
    map_deinit(&clr->methods);
    map_deinit(&clr->statics);
    clr->methods = clr->statics = (struct map){0};
    clr->failure = read_globals(clr);
}

static struct clr *attached(const struct target *target)
{
    vec_each (attachment, &target->attachments)
        if (attachment->destroy == clr_destroy)
            return attachment->state;
    return NULL;
}

struct error *clr_open(struct target *target, const char *dac_path, struct clr **out)
{
    struct clr *clr = attached(target);
    if (!clr) {
        clr = xmalloc(sizeof *clr);
        *clr = (struct clr){target, target, .file = {.fd = -1, .runtime = -1}};
        vec_push(&target->attachments, {clr, clr_destroy});
    }
    // A recording replays when it is read, which must not count against the DAC's deadline.
    if (target->moment && target->regions.count)
        target_read_some(target, target->regions.items->start, &(char){0}, 1);
    if (!(clr->sos || clr->failure) || clr->moment != target->moment)
        follow(clr, dac_path);
    clr->moment = target->moment;
    const struct error *failure = clr->failure;
    if (!failure) {
        *out = clr;
        return NULL;
    }
    struct error *err = error_new("%s", failure->message);
    err->number = failure->number;
    return failure->remedy ? error_remedy(err, "%s", failure->remedy) : err;
}

struct clr *clr_if_open(const struct target *target)
{
    struct clr *clr = attached(target);
    return clr && !clr->failure && clr->moment == target->moment ? clr : NULL;
}

void clr_forget_memory(struct clr *clr)
{
    dac_forget(clr->dac, clr->process);
    map_each (entry, &clr->modules) // the DAC has destroyed these
        ((struct clr_module *)entry->value.pointer)->metadata = 0;
}

void clr_refresh(struct clr *clr)
{
    clr_forget_memory(clr);
    clr_types_forget_transient(clr);
    map_deinit(&clr->static_values);
    map_deinit(&clr->waits);
    clr->static_values = clr->waits = (struct map){0};
}

struct error *clr_check(struct clr *clr)
{
    char byte;
    if (clr->target->paused_ns && !target_read(clr->view, clr->module->start, &byte, 1)) {
        struct error *err =
            error_new("process %" PRId64 " exited while it was being examined", clr->target->pid);
        err->number = ESRCH;
        return error_remedy(err, "if it crashed, give Hindcast its core (see `coredumpctl list`)");
    }
    if (dac_failure(clr->dac))
        return error_remedy(
            error_new("the DAC %s failed: %s", clr->file.path, dac_failure(clr->dac)),
            "the runtime's memory may be corrupt, or the DAC of another build: see --dac");
    return NULL;
}

struct error *clr_unanswered(struct clr *clr, const char *what)
{
    TRY(clr_check(clr));
    if (clr->target->moment && clr->lacked_memory)
        return lacks_memory(what);
    if (clr->target->moment)
        return error_remedy(error_new("the DAC cannot read %s at this position", what),
                            "the runtime may be starting, ending or changing them: try another");
    return error_remedy(
        error_new("the DAC cannot read %s from this %s", what, clr->target->kind), "%s",
        clr->target->paused_ns ? "the runtime may still be starting: try again"
                               : "the dump may be cut short or made without the runtime's memory: "
                                 "take one with `hindcast dump PID -o FILE`");
}

static struct error *is_collecting(struct clr *clr, bool *out)
{
    struct dacp_gc gc;
    if (!DAC_CALL(clr->dac, clr->sos, SOS_GC, DAC_OUT(&gc)))
        return clr_unanswered(clr, "the collector's state");
    *out = !gc.is_valid;
    return NULL;
}

static struct error *inside_collection(const struct clr *clr)
{
    struct error *err =
        clr->target->runs_on
            ? error_remedy(error_new("the process was inside a garbage collection (GC) for all "
                                     "of %d s",
                                     GC_PATIENCE_S),
                           "try again; `hindcast threads` shows what the collector is doing")
        : clr->target->moment
            ? error_remedy(error_new("this position is inside a garbage collection (GC), while "
                                     "objects are being moved"),
                           "go to an earlier or a later one; stacks can be read here too")
            : error_remedy(error_new("this %s was stopped inside a garbage collection (GC), while "
                                     "objects were being moved",
                                     clr->target->kind),
                           "take another dump; `hindcast dump` waits for a collection to end");
    err->number = EAGAIN;
    return err;
}

static struct error *stop(struct clr *clr)
{
    TRY(clr_check(clr));
    SCOPED(free) char *name = xasprintf("%" PRId64, clr->target->pid);
    struct target *stopped = NULL;
    struct error *err = target_open(name, &(struct target_options){.keep_stopped = true}, &stopped);
    if (err) {
        struct error *ended = clr_check(clr);
        if (ended)
            error_free(err);
        return ended ? ended : err;
    }
    clr->view = stopped;
    clr->pause_began_ns = monotonic_ns() - stopped->paused_ns;
    dac_set_hurried(clr->dac, true);
    return NULL;
}

// A look at the running process comes first, so that a long collection costs it no stops.
static struct error *try_pause(struct clr *clr, bool *collecting)
{
    clr_refresh(clr);
    TRY(is_collecting(clr, collecting));
    if (*collecting)
        return NULL;
    TRY(stop(clr));
    clr_refresh(clr);
    struct error *err = is_collecting(clr, collecting);
    if (err || *collecting)
        clr_resume(clr);
    return err;
}

struct error *clr_check_objects(struct clr *clr)
{
    bool collecting = false;
    if (!clr->target->runs_on)
        TRY(is_collecting(clr, &collecting));
    return collecting ? inside_collection(clr) : NULL;
}

struct error *clr_pause(struct clr *clr)
{
    bool collecting = false;
    if (!clr->target->runs_on)
        return clr_check_objects(clr);
    for (uint64_t end = monotonic_ns() + GC_PATIENCE_S * 1000000000ULL; monotonic_ns() < end;) {
        TRY(try_pause(clr, &collecting));
        if (!collecting)
            return NULL;
        usleep(GC_POLL_US);
    }
    return inside_collection(clr);
}

void clr_resume(struct clr *clr)
{
    if (clr->view == clr->target)
        return;
    clr->paused_ns += monotonic_ns() - clr->pause_began_ns;
    target_destroy(clr->view);
    clr->view = clr->target;
    dac_set_hurried(clr->dac, false);
}
