// Whether recording and replay work, tried on a short run of this very program.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "cli/checks/check.h"

enum {
    LONGEST_REPLY = 1024
};

// Runs Hindcast itself. `reply` gets the start of what it wrote to either stream.
static bool run_self(const char *const *words, char reply[LONGEST_REPLY])
{
    int ends[2], status = -1;
    pid_t child;
    posix_spawn_file_actions_t actions;
    memset(reply, 0, LONGEST_REPLY);
    if (pipe2(ends, O_CLOEXEC))
        return false;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    int failure = posix_spawn(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    (void)!fd_read_all(ends[0], reply, LONGEST_REPLY - 1);
    close(ends[0]);
    if (!failure)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status == 0;
}

static void report_failure(struct check_result *result, const char *step, const char *reply)
{
    const char *remedy = strstr(reply, "remedy: ");
    check_report(result, CHECK_UNAVAILABLE, "a trial %s failed: %.*s", step,
                 (int)strcspn(reply, "\n"), reply);
    remedy = remedy ? remedy + strlen("remedy: ") : "use Linux 5.13 or later, with ptrace allowed";
    check_remedy(result, "%.*s", (int)strcspn(remedy, "\n"), remedy);
}

static void try_recording(struct check_result *result, const char *trace)
{
    char self[PATH_MAX] = "", recorded[LONGEST_REPLY], replayed[LONGEST_REPLY];
    (void)!readlink("/proc/self/exe", self, sizeof self - 1);
    const char *record[] = {self, "record", "-o", trace, "--", self, "--version", NULL};
    const char *replay[] = {self, "replay", trace, NULL};
    if (!run_self(record, recorded))
        report_failure(result, "recording", recorded);
    else if (!run_self(replay, replayed) || !string_equal(recorded, replayed))
        report_failure(result, "replay", replayed);
    else
        check_report(result, CHECK_OK, "recorded a program and replayed it in the sandbox");
}

static void run_recording(struct check_result *result)
{
    struct utsname system;
    if (!uname(&system) && !string_equal(system.machine, "x86_64")) {
        check_report(result, CHECK_UNAVAILABLE, "this machine is %s", system.machine);
        check_remedy(result, "record and replay on an x86-64 machine");
        return;
    }
    const char *temporary = getenv("TMPDIR");
    SCOPED(free) char *folder = xasprintf("%s/hindcast-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder)) {
        check_report(result, CHECK_LIMITED, "no place for a trial recording: %s", strerror(errno));
        check_remedy(result, "set TMPDIR to a folder that you can write to");
        return;
    }
    SCOPED(free) char *trace = xasprintf("%s/trial.hct", folder);
    try_recording(result, trace);
    SCOPED(free) char *log = xasprintf("%s.log", trace);
    unlink(log);
    unlink(trace);
    rmdir(folder);
}

static const struct doctor_check recording_check = {"recording", GROUP_TIME_TRAVEL, run_recording};
REGISTER(doctor_checks, recording_check);
