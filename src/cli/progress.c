#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/common.h"

enum {
    BAR_WIDTH = 30,
    QUIET_NS = 200000000, // before it appears, and between changes
};

// The cursor is left at the line's start, so that whatever is printed next replaces the bar.
void progress_show(const char *what, double done)
{
    static uint64_t due;
    static bool shown;
    uint64_t now = monotonic_ns();
    if (done >= 1) {
        if (shown)
            fputs("\033[K", stderr);
        shown = false;
        due = 0;
        return;
    }
    if (due && now >= due && isatty(STDERR_FILENO)) {
        char bar[BAR_WIDTH + 1] = {0};
        for (int i = 0; i < BAR_WIDTH; i++)
            bar[i] = i < done * BAR_WIDTH ? '#' : '-';
        fprintf(stderr, "%s [%s] %2d%%\033[K\r", what, bar, (int)(done * 100));
        shown = true;
    }
    if (now >= due)
        due = now + QUIET_NS;
}
