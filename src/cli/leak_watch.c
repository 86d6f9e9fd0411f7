// Samples a running process for the leak verdict. Only a .NET process is ever paused.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <time.h>

#include "cli/leak.h"
#include "dotnet/process.h"
#include "target/proc.h"

enum {
    NATIVE_INTERVALS = 26,
    HEAP_INTERVALS = 8, // at most
};

// Uneven steps, so that work which comes round at a steady beat cannot pass for steady growth.
static const double jitter[HEAP_INTERVALS + 1] = {0, -0.17, 0.19, -0.08, 0.23, -0.12, 0.06, 0.14};
static const double paused_share = 0.1; // of the window, where there is a choice

struct watch {
    struct leak *leak;
    double seconds;
    int dir;
    bool managed, ended;
    struct heap_source source;
    struct graph graphs[2]; // the last that was read stays, in case the next read fails
    size_t heap_turn;       // of the next sample
    uint64_t began_ns, shortest_pause_ns;
};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    interrupted = signal;
}

static void watch_deinit(struct watch *watch)
{
    graph_deinit(&watch->graphs[0]);
    graph_deinit(&watch->graphs[1]);
    heap_source_close(&watch->source);
    close_scoped(&watch->dir);
}

static double now(const struct watch *watch)
{
    return (double)(monotonic_ns() - watch->began_ns) / 1e9;
}

static void sleep_until(const struct watch *watch, double time)
{
    for (double left; !interrupted && (left = time - now(watch)) > 0;)
        nanosleep(&(struct timespec){(time_t)left, (long)(fmod(left, 1) * 1e9)}, NULL);
}

static bool sample_native(struct watch *watch)
{
    struct native_sample sample;
    if (!native_sample_process(watch->dir, &watch->leak->origin, &sample))
        return false;
    leak_add_native(watch->leak, &sample, now(watch));
    return true;
}

// Naming a heap's types can take seconds after the moment that it shows, the first time.
static double age_of(const struct graph *graph, uint64_t asked_ns)
{
    struct timespec time;
    if (!graph->taken_at || clock_gettime(CLOCK_REALTIME, &time))
        return 0;
    double age = (double)time.tv_sec + (double)time.tv_nsec / 1e9 - (double)graph->taken_at / 1e3;
    return fmax(0, fmin(age, (double)(monotonic_ns() - asked_ns) / 1e9));
}

static struct error *sample_heap(struct watch *watch)
{
    size_t taken = watch->leak->history.samples.count;
    struct graph *graph = &watch->graphs[taken % 2];
    graph_deinit(graph);
    uint64_t asked_ns = monotonic_ns();
    TRY(heap_source_read(&watch->source, graph));
    if (!taken)
        watch->began_ns = monotonic_ns();
    if (!taken || graph->pause_ns < watch->shortest_pause_ns)
        watch->shortest_pause_ns = graph->pause_ns;
    leak_add_heap(watch->leak, graph, now(watch) - age_of(graph, asked_ns));
    graph_deinit(&watch->graphs[(taken + 1) % 2]);
    return NULL;
}

static bool is_alive(const struct watch *watch)
{
    struct proc_status status;
    return proc_read_status(watch->dir, 0, &status) && (!status.is_zombie || status.threads > 1);
}

static double next_heap_time(const struct watch *watch)
{
    size_t turn = watch->heap_turn;
    if (!watch->managed || turn > HEAP_INTERVALS)
        return INFINITY;
    return watch->seconds * ((double)turn + jitter[turn]) / HEAP_INTERVALS;
}

// Long pauses, or running late, leave every second or fourth turn. The first pause is often the
// longest, so the choice is made anew each time.
static void choose_heap_turn(struct watch *watch)
{
    double affordable =
        watch->seconds * paused_share * 1e9 / (double)(watch->shortest_pause_ns + 1);
    watch->heap_turn++;
    bool often = affordable > HEAP_INTERVALS && !watch->source.uses_eventpipe &&
                 now(watch) < next_heap_time(watch);
    watch->heap_turn = ALIGN_UP(watch->heap_turn, often ? 1U : affordable >= 1 ? 2 : 4);
}

static struct error *sample_heap_again(struct watch *watch)
{
    struct error *err = sample_heap(watch);
    choose_heap_turn(watch);
    if (!err)
        return NULL;
    watch->ended = err->number == ESRCH || !is_alive(watch);
    if (!watch->ended && err->number != EAGAIN)
        return err;
    if (!watch->ended)
        leak_note(watch->leak, "a sample was left out: %s", err->message);
    error_free(err);
    return NULL;
}

static struct error *begin_managed(struct watch *watch, const struct leak_request *request)
{
    TRY(heap_source_open(request->targets[0], &request->source, &watch->source));
    bool forced = watch->source.uses_eventpipe;
    if (forced) { // the first snapshot makes the runtime keep objects of its own
        DEFER(graph_deinit) struct graph discarded = {.totals_only = true};
        TRY(heap_source_read(&watch->source, &discarded));
    }
    TRY(sample_heap(watch));
    choose_heap_turn(watch);
    watch->leak->method = forced ? "EventPipe snapshots, each after a forced full GC"
                                 : "what the roots reach, read through the DAC; no GC was forced";
    return NULL;
}

static struct error *sample_window(struct watch *watch)
{
    double step = watch->seconds / NATIVE_INTERVALS;
    for (double native = 0; !watch->ended && !interrupted;) {
        double heap = next_heap_time(watch);
        if (native > watch->seconds + step / 2 && isinf(heap))
            break;
        sleep_until(watch, fmin(native, heap));
        if (native < heap) {
            watch->ended = !sample_native(watch);
            native = step * fmax(round(native / step) + 1, ceil(now(watch) / step));
        } else {
            TRY(sample_heap_again(watch));
        }
    }
    return NULL;
}

static void count_names(struct watch *watch, int weight)
{
    native_count_descriptors(watch->dir, weight, &watch->leak->descriptors);
    native_count_mappings(watch->dir, weight, &watch->leak->mappings);
}

static struct error *check_visible(const struct watch *watch, int64_t pid)
{
    struct native_sample sample;
    if (native_sample_process(watch->dir, NULL, &sample))
        return NULL;
    SCOPED(free) char *name = xasprintf("%" PRId64, pid);
    SCOPED(target_destroy) struct target *target = NULL;
    TRY(target_open(name, &(struct target_options){0}, &target)); // it knows the reasons
    return error_remedy(error_new("cannot read the memory map of process %" PRId64, pid),
                        "run as its user, or as root");
}

struct error *leak_watch(const struct leak_request *request, int64_t pid, struct leak *leak)
{
    DEFER(watch_deinit) struct watch watch = {leak, request->seconds, .dir = -1};
    TRY(dotnet_process_open(pid, &watch.dir));
    TRY(check_visible(&watch, pid));
    const char *command = proc_read_command(watch.dir, 0, &leak->arena);
    leak->subject =
        arena_printf(&leak->arena, "process %" PRId64 " (%s)", pid, command ? command : "?");
    leak->method = "its mappings, threads and descriptors, read from /proc without a pause";
    leak->timed = leak->watched = true;
    watch.managed = dotnet_process_is_managed(watch.dir);
    command_say("watching process %" PRId64 " for %g s", pid, watch.seconds);
    watch.began_ns = monotonic_ns();
    if (watch.managed)
        TRY(begin_managed(&watch, request));

    // The first interrupt ends the window early. A second ends us.
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESETHAND}, NULL);
    count_names(&watch, -1);
    TRY(sample_window(&watch));
    count_names(&watch, 1);
    signal(SIGINT, SIG_DFL);
    if (watch.ended || interrupted)
        leak_note(leak, "%s after %.1f s", watch.ended ? "the process exited" : "interrupted",
                  now(&watch));
    leak_judge(leak, &dotnet_dialect);

    // A leak may be what ended it. Any other verdict would be about a process that is gone.
    if (watch.ended && !verdict_is_leak(leak->verdict))
        return error_remedy(error_new("process %" PRId64 " exited after %.1f s of the %g s window",
                                      pid, now(&watch), watch.seconds),
                            "watch it again with a shorter --duration, or give dumps of it");
    return NULL;
}
