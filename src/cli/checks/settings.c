#include "cli/checks/settings.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/strings.h"
#include "report/text.h"

#define CORE_PATTERN_PATH "/proc/sys/kernel/core_pattern"
#define SET_CORE_PATTERN "`sudo sysctl kernel.core_pattern=/var/tmp/core.%%e.%%p`"

void settings_judge_yama(const char *scope, bool can_trace_any, struct check_result *result)
{
    if (string_equal(scope, "3")) {
        check_report(result, CHECK_UNAVAILABLE, "kernel.yama.ptrace_scope is 3: nobody may attach");
        check_remedy(result,
                     "lower it in /etc/sysctl.d and reboot; until then, analyse core files");
    } else if (can_trace_any) {
        check_report(result, CHECK_OK, "CAP_SYS_PTRACE allows attaching to any user's process");
    } else if (!scope || string_equal(scope, "0")) {
        check_report(result, CHECK_OK,
                     "you may attach to your own processes; "
                     "other users' need root or CAP_SYS_PTRACE");
    } else {
        check_report(result, string_equal(scope, "1") ? CHECK_LIMITED : CHECK_UNAVAILABLE,
                     "kernel.yama.ptrace_scope is %s: attaching needs CAP_SYS_PTRACE%s", scope,
                     string_equal(scope, "1") ? ", unless the process has opted in" : "");
        check_remedy(result, "run Hindcast with sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`");
    }
}

static bool goes_to_program(const char *pattern)
{
    return pattern && (*pattern == '|' || *pattern == '@');
}

static void judge_core_handler(const char *pattern, struct check_result *result)
{
    if (strstr(pattern, "systemd")) {
        check_report(result, CHECK_OK,
                     "systemd keeps cores in /var/lib/systemd/coredump; Hindcast reads them there");
    } else if (strstr(pattern, "apport")) {
        check_report(result, CHECK_LIMITED, "Apport takes the cores, and wraps them in reports");
        check_remedy(result, "look in /var/lib/apport/coredump, or `apport-unpack` a report from "
                             "/var/crash");
    } else {
        check_report(result, CHECK_LIMITED, "cores are handed to %s", pattern + 1);
        check_remedy(result, "fetch them from that program, or " SET_CORE_PATTERN);
    }
}

void settings_judge_core_pattern(const char *pattern, struct check_result *result)
{
    if (!pattern || !*pattern) {
        check_report(result, CHECK_UNAVAILABLE, "kernel.core_pattern %s",
                     pattern ? "is empty" : "cannot be read");
        check_remedy(result, SET_CORE_PATTERN "; `hindcast dump PID` works without it");
        return;
    }
    if (goes_to_program(pattern)) {
        judge_core_handler(pattern, result);
        return;
    }
    SCOPED(free) char *folder = xasprintf("%.*s", (int)(path_basename(pattern) - pattern), pattern);
    if (*pattern == '/' && !strchr(folder, '%') && access(folder, F_OK) != 0) {
        check_report(result, CHECK_UNAVAILABLE, "cores go to %s, but that folder is missing",
                     pattern);
        check_remedy(result, "create %s, or " SET_CORE_PATTERN, folder);
    } else {
        check_report(result, CHECK_OK, "a crash writes '%s'%s", pattern,
                     *pattern == '/' ? "" : " in the program's working folder");
    }
}

void settings_judge_core_limit(uint64_t limit, const char *pattern, struct check_result *result)
{
    // The kernel does not apply the limit to a program, but may tell it the limit as %c.
    if (goes_to_program(pattern) && !strstr(pattern, "%c")) {
        check_report(result, CHECK_OK, "the size limit does not apply: a program takes the cores");
        return;
    }
    if (limit == UINT64_MAX) {
        check_report(result, CHECK_OK, "programs started from here may write cores of any size");
        return;
    }
    if (limit)
        check_report(result, CHECK_LIMITED, "cores of programs started from here are cut at %s",
                     text_bytes(limit).string);
    else
        check_report(result, CHECK_UNAVAILABLE, "programs started from here leave no core");
    check_remedy(result, "`ulimit -c unlimited`; for a service, LimitCORE=infinity in its unit");
}

static void run_yama(struct check_result *result)
{
    SCOPED(free) char *scope = check_read_setting("/proc/sys/kernel/yama/ptrace_scope");
    settings_judge_yama(scope, check_has_capability(CAP_SYS_PTRACE), result);
}

static void run_core_pattern(struct check_result *result)
{
    SCOPED(free) char *pattern = check_read_setting(CORE_PATTERN_PATH);
    settings_judge_core_pattern(pattern, result);
}

static void run_core_limit(struct check_result *result)
{
    SCOPED(free) char *pattern = check_read_setting(CORE_PATTERN_PATH);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_CORE, &limit);
    settings_judge_core_limit(limit.rlim_cur, pattern, result);
}

static const struct doctor_check yama_check = {"attach", GROUP_DIAGNOSE, run_yama};
REGISTER(doctor_checks, yama_check);
static const struct doctor_check pattern_check = {"core-pattern", GROUP_DIAGNOSE, run_core_pattern};
REGISTER(doctor_checks, pattern_check);
static const struct doctor_check limit_check = {"core-limit", GROUP_DIAGNOSE, run_core_limit};
REGISTER(doctor_checks, limit_check);
