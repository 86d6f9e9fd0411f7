#include "dotnet/counter_watch.h"

#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/strings.h"
#include "dotnet/eventpipe.h"
#include "dotnet/process.h"
#include "target/proc.h"

enum {
    BUFFER_MB = 16,
    PATIENCE_SECONDS = 10,
    LATENESS_NS = 1500 * 1000 * 1000, // after which a sample goes out without the runtime's part
};

// EventCounters, not the newer meter: .NET 8 lacks that, and only one tool at a time can have it.
static const struct {
    const char *name;
    double scale;
} event_counters[COUNTER_COUNT] = {
    [COUNTER_COMMITTED] = {"gc-committed", 1e6},
    [COUNTER_HEAP] = {"gc-heap-size", 1e6},
    [COUNTER_GEN0] = {"gen-0-size", 1},
    [COUNTER_GEN1] = {"gen-1-size", 1},
    [COUNTER_GEN2] = {"gen-2-size", 1},
    [COUNTER_LOH] = {"loh-size", 1},
    [COUNTER_POH] = {"poh-size", 1},
    [COUNTER_FRAGMENTATION] = {"gc-fragmentation", 0.01},
    [COUNTER_ALLOCATED] = {"alloc-rate", 1},
    [COUNTER_GEN0_COLLECTIONS] = {"gen-0-gc-count", 1},
    [COUNTER_GEN1_COLLECTIONS] = {"gen-1-gc-count", 1},
    [COUNTER_GEN2_COLLECTIONS] = {"gen-2-gc-count", 1},
    [COUNTER_PAUSE] = {"total-pause-time-by-gc", 1e-3},
    [COUNTER_TIMERS] = {"active-timer-count", 1},
    [COUNTER_ASSEMBLIES] = {"assembly-count", 1},
    [COUNTER_POOL_THREADS] = {"threadpool-thread-count", 1},
    [COUNTER_POOL_QUEUE] = {"threadpool-queue-length", 1},
    [COUNTER_CONTENTIONS] = {"monitor-lock-contention-count", 1},
    [COUNTER_EXCEPTIONS] = {"exception-count", 1},
};

struct counter_watch {
    int dir;
    uint64_t began, interval, due;
    struct eventpipe *session;
    struct error *problem;
    // The runtime sends its counters one by one, each once in a round.
    struct counter_sample gathering, newest;
    uint32_t seen, expected; // a bit for each counter
    bool has_news;
    struct buffer text;
};

static void end_round(struct counter_watch *watch)
{
    watch->newest = watch->gathering;
    watch->has_news = true;
    watch->expected = watch->seen;
    watch->seen = 0;
}

static void take_value(struct counter_watch *watch, enum counter counter, double value)
{
    if (watch->seen & 1U << counter) // an older runtime, which has fewer counters
        end_round(watch);
    double *kept = &watch->gathering.values[counter];
    value *= event_counters[counter].scale;
    if (counter_kinds[counter].unit == COUNTER_IN_BYTES)
        value = round(value);
    *kept = counter_kinds[counter].is_total && !isnan(*kept) ? *kept + value : value;
    watch->seen |= 1U << counter;
    if (watch->seen == watch->expected)
        end_round(watch);
}

static struct error *take_event(void *context, const struct nettrace_event *event)
{
    struct counter_watch *watch = context;
    if (!string_equal(event->kind->name, "EventCounters"))
        return NULL;
    struct cursor field = nettrace_field(event, "Name");
    const char *name = nettrace_string(&field, &watch->text);
    for (enum counter i = COUNTER_FIRST_OF_RUNTIME; i < COUNTER_COUNT; i++) {
        if (!string_equal(name, event_counters[i].name))
            continue;
        double value;
        field = nettrace_field(event, counter_kinds[i].is_total ? "Increment" : "Mean");
        cursor_read(&field, &value, sizeof value);
        if (!field.failed)
            take_value(watch, i, isfinite(value) ? value : 0);
    }
    return NULL;
}

static struct error *start_session(struct counter_watch *watch, double interval)
{
    // No decimal mark: the runtime parses the number by the rules of its own culture.
    char arguments[64];
    snprintf(arguments, sizeof arguments, "EventCounterIntervalSec=%.0fe-3", interval * 1000);
    struct eventpipe_request request = {
        .provider = "System.Runtime",
        .arguments = arguments,
        .level = EVENTPIPE_INFORMATIONAL,
        .buffer_mb = BUFFER_MB,
        .patience = PATIENCE_SECONDS,
        .handler = take_event,
        .context = watch,
    };
    watch->expected = (1U << COUNTER_COUNT) - (1U << COUNTER_FIRST_OF_RUNTIME);
    return eventpipe_start(watch->dir, &request, &watch->session);
}

struct error *counter_watch_open(int64_t pid, double interval, struct counter_watch **out)
{
    SCOPED(counter_watch_close) struct counter_watch *watch = xcalloc(1, sizeof *watch);
    TRY(dotnet_process_open(pid, &watch->dir));
    watch->gathering = counter_sample_unknown(0);
    if (dotnet_process_is_managed(watch->dir))
        watch->problem = start_session(watch, interval);
    watch->interval = (uint64_t)(interval * 1e9);
    watch->began = monotonic_ns();
    watch->due = watch->began + (watch->session ? watch->interval : 0);
    *out = TAKE(watch);
    return NULL;
}

void counter_watch_close(struct counter_watch *watch)
{
    if (!watch)
        return;
    eventpipe_destroy(watch->session);
    error_free(watch->problem);
    buffer_deinit(&watch->text);
    close_scoped(&watch->dir);
    free(watch);
}

bool counter_watch_has_runtime(const struct counter_watch *watch)
{
    return watch->session;
}

const struct error *counter_watch_problem(const struct counter_watch *watch)
{
    return watch->problem;
}

static double count_descriptors(int dir)
{
    struct stat status; // since Linux 6.2 the size is the count, and anyone may read it
    if (!fstatat(dir, "fd", &status, 0) && status.st_size)
        return (double)status.st_size;
    int fd = openat(dir, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return NAN;
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return (double)count;
}

static double status_value(const struct buffer *status, const char *key)
{
    uint64_t number;
    return dotnet_process_number(buffer_text(status), key, &number) ? (double)number : NAN;
}

static bool sample_system(struct counter_watch *watch, double *values)
{
    struct proc_stat stat;
    const struct buffer *status = &watch->text;
    values[COUNTER_DESCRIPTORS] = count_descriptors(watch->dir);
    if (!proc_read(watch->dir, 0, "status", &watch->text) || !proc_read_stat(watch->dir, 0, &stat))
        return false;
    values[COUNTER_WORKING_SET] = status_value(status, "VmRSS:");
    values[COUNTER_PRIVATE] = status_value(status, "RssAnon:") + status_value(status, "VmSwap:");
    values[COUNTER_THREADS] = status_value(status, "Threads:");
    values[COUNTER_CPU] = (double)stat.cpu_ns / 1e9;
    // A process shows as a zombie also when only its first thread has ended.
    return proc_thread_state(stat.state) != THREAD_EXITED || values[COUNTER_THREADS] > 1;
}

// These two return false if a signal came.
static bool await_runtime(struct counter_watch *watch)
{
    enum eventpipe_state state;
    do {
        uint64_t deadline = watch->has_news ? 0 : watch->due + LATENESS_NS;
        watch->problem = eventpipe_pump(watch->session, deadline, &state);
    } while (!watch->problem && state == EVENTPIPE_FLOWING);
    if (watch->problem || state == EVENTPIPE_ENDED)
        eventpipe_destroy(TAKE(watch->session));
    return state != EVENTPIPE_INTERRUPTED;
}

static bool sleep_until(uint64_t ns)
{
    struct timespec until = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    return !clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

enum counter_result counter_watch_next(struct counter_watch *watch, struct counter_sample *out)
{
    if (watch->session && !await_runtime(watch))
        return COUNTER_INTERRUPTED;
    if (!watch->session && !sleep_until(watch->due))
        return COUNTER_INTERRUPTED;
    uint64_t now = monotonic_ns();
    *out = watch->has_news ? watch->newest : counter_sample_unknown(0);
    out->seconds = (double)(now - watch->began) / 1e9;
    watch->due += watch->interval;
    if (watch->has_news || watch->due + (watch->session ? LATENESS_NS : 0) < now)
        watch->due = now + watch->interval;
    watch->has_news = false;
    return sample_system(watch, out->values) ? COUNTER_SAMPLED : COUNTER_EXITED;
}
