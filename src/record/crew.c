#include "record/crew.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"

#define TRACE_SUFFIX ".hct"

static volatile sig_atomic_t interrupted;

void crew_init(struct crew *crew, const struct record_options *options)
{
    *crew = (struct crew){.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct rlimit files; // each recording keeps some ten open
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

bool crew_wait(struct crew *crew)
{
    for (unsigned count; (count = crew->running);)
        futex_sleep(&crew->running, count, 0);
    return !crew->failed;
}

void crew_deinit(struct crew *crew)
{
    crew_wait(crew);
}

void crew_interrupt(void)
{
    interrupted = true;
}

bool crew_is_interrupted(void)
{
    return interrupted;
}

static void on_interrupt(int number)
{
    (void)number;
    crew_interrupt();
    recorder_wake();
}

void crew_catch_interrupts(void)
{
    static const int ignored[] = {SIGPIPE, SIGXFSZ, SIGTSTP, SIGTTIN, SIGTTOU};
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND}, before;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (!sigaction(SIGHUP, NULL, &before) && before.sa_handler != SIG_IGN) // not under nohup
        sigaction(SIGHUP, &action, NULL);
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
}

static bool is_taken(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

// STEM01.hct, STEM02.hct...; or STEM_2024-05-17_09-30-00.hct
static char *free_name(const char *stem, bool timestamp)
{
    char moment[32] = "";
    struct tm now;
    if (timestamp)
        strftime(moment, sizeof moment, "_%Y-%m-%d_%H-%M-%S",
                 localtime_r(&(time_t){time(NULL)}, &now));
    for (unsigned number = 1;; number++) {
        char *name = timestamp && number == 1 ? xasprintf("%s%s" TRACE_SUFFIX, stem, moment)
                                              : xasprintf("%s%s%s%02u" TRACE_SUFFIX, stem, moment,
                                                          timestamp ? "_" : "", number);
        if (!is_taken(name))
            return name;
        free(name);
    }
}

char *crew_name_trace(const struct crew *crew, const char *program, pid_t pid, bool is_first)
{
    const char *output = crew->options.path;
    bool timestamp = crew->options.timestamp_name;
    struct stat status;
    if (!output || (stat(output, &status) == 0 && S_ISDIR(status.st_mode))) {
        SCOPED(free)
        char *stem = xasprintf("%s%s%s", output ? output : "",
                               output && !string_ends(output, "/") ? "/" : "", program);
        return free_name(stem, timestamp);
    }
    if (is_first && !timestamp)
        return xstrdup(output);
    int length =
        (int)(strlen(output) - (string_ends(output, TRACE_SUFFIX) ? strlen(TRACE_SUFFIX) : 0));
    SCOPED(free)
    char *stem =
        is_first ? xasprintf("%.*s", length, output) : xasprintf("%.*s-%d", length, output, pid);
    SCOPED(free) char *plain = xasprintf("%s" TRACE_SUFFIX, stem);
    return timestamp || (is_taken(plain) && !crew->options.overwrite) ? free_name(stem, timestamp)
                                                                      : TAKE(plain);
}

void crew_announce_ready(const struct record_options *options)
{
    if (!options->ready_file)
        return;
    SCOPED(close) int fd = open(options->ready_file, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        options->warn("cannot create the file named by --ready-file");
}
