// A tracer names code from the mappings of a live process, so a short program must not exit before
// a starved tracer has run.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Empty if it cannot be read.
static const char *proc_line(long pid, const char *name)
{
    static char text[256];
    snprintf(text, sizeof text, "/proc/%ld/%s", pid, name);
    FILE *file = fopen(text, "re");
    if (!file || !fgets(text, sizeof text, file))
        text[0] = '\0';
    if (file)
        fclose(file);
    return text;
}

// $TRACER, or the ancestor that launched this program, or 0.
static long find_tracer(void)
{
    const char *given = getenv("TRACER");
    long pid = given ? strtol(given, NULL, 10) : getppid();
    while (pid && strcmp(proc_line(pid, "comm"), "hindcast\n") != 0) {
        const char *state = strrchr(proc_line(pid, "stat"), ')');
        pid = state ? strtol(state + strlen(") S"), NULL, 10) : 0;
    }
    return pid;
}

// It sleeps in poll only when it has dealt with every stack so far.
static void let_tracer_catch_up(void)
{
    for (long tracer = find_tracer(); tracer; usleep(1000)) {
        const char *call = proc_line(tracer, "syscall");
        long number = strtol(call, NULL, 10);
#ifdef SYS_poll
        if (number == SYS_poll)
            return;
#endif
        if (!*call || number == SYS_ppoll)
            return;
    }
}
