#include "record/triggers.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "record/living.h"
#include "record/recorder.h"
#include "target/proc.h"

enum {
    CHECK_EVERY_NS = 10000000,
    LONGEST_LINE = 16 * 1024, // of a longer one, this much is kept between writes
    DEFAULT_RING_MB = 2048,
    MOST_MB = 1 << 30,
};

struct error *triggers_init(struct triggers *triggers, const struct record_options *options)
{
    if (!options->stop_on_output)
        return NULL;
    int code = regcomp(&triggers->pattern, options->stop_on_output, REG_EXTENDED | REG_NOSUB);
    triggers->has_pattern = !code;
    if (!code)
        return NULL;
    char problem[128];
    regerror(code, &triggers->pattern, problem, sizeof problem);
    return error_new("--stop-on-output takes a regular expression as `grep -E` does; '%s': %s",
                     options->stop_on_output, problem);
}

void triggers_deinit(struct triggers *triggers)
{
    if (triggers->has_pattern)
        regfree(&triggers->pattern);
    for (size_t i = 0; i < COUNT_OF(triggers->lines); i++)
        buffer_deinit(&triggers->lines[i]);
}

static struct error *to_bytes(const char *flag, uint64_t megabytes, uint64_t *out)
{
    if (megabytes == NO_LIMIT_GIVEN)
        return NULL;
    if (!megabytes || megabytes > MOST_MB)
        return error_new("%s takes megabytes, from 1 to %d", flag, MOST_MB);
    *out = megabytes << 20;
    return NULL;
}

struct error *record_set_limits(struct record_options *options, uint64_t max_mb, uint64_t rss_mb)
{
    if (options->ring && max_mb == NO_LIMIT_GIVEN)
        max_mb = DEFAULT_RING_MB;
    TRY(to_bytes("--max-file", max_mb, &options->max_bytes));
    TRY(to_bytes("--stop-on-rss", rss_mb, &options->stop_on_rss));
    DEFER(triggers_deinit) struct triggers trial = {0};
    return triggers_init(&trial, options);
}

// Frees `reason`.
static void fire(struct recorder *recorder, char *reason)
{
    if (!recorder->end) {
        recorder->stopped_on_request = true;
        recorder_stop(recorder, "%s", reason);
        SCOPED(free) char *message = xasprintf("%s, so the recording ends", reason);
        recorder_warn(recorder, "%s", message);
    }
    free(reason);
}

static bool matches(const struct triggers *triggers, const char *line, size_t size, bool is_whole)
{
    regmatch_t whole = {0, (regoff_t)(size - (is_whole && size && line[size - 1] == '\r'))};
    int flags = REG_STARTEND | (is_whole ? 0 : REG_NOTEOL);
    return regexec(&triggers->pattern, line, 1, &whole, flags) == 0;
}

// A line need not be complete: a prompt or a last word may never be.
void triggers_see_output(struct recorder *recorder, uint64_t stream, uint64_t address,
                         uint64_t size)
{
    struct triggers *triggers = &recorder->triggers;
    if (!triggers->has_pattern)
        return;
    struct buffer *text = &triggers->lines[stream == 2];
    size_t before = text->size;
    size = MIN(size, RECORD_MAX_DATA);
    ssize_t got = pread(recorder->image->memory, buffer_extend(text, size), size, (off_t)address);
    buffer_truncate(text, before + MAX(got, 0));

    const char *line = text->data, *end = line + text->size;
    bool found = false;
    for (const char *next; !found && (next = memchr(line, '\n', end - line)); line = next + 1)
        found = matches(triggers, line, next - line, true);
    if (found || (line < end && matches(triggers, line, end - line, false)))
        fire(recorder, xasprintf("the output matched '%s'", recorder->options.stop_on_output));
    size_t kept = MIN(end - line, LONGEST_LINE);
    memmove(text->data, end - kept, kept);
    buffer_truncate(text, kept);
}

// Without the log and the translations, which are ours.
static uint64_t resident_size(const struct recorder *recorder)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    struct stat home = {0};
    const char *second;
    if (!proc_read(recorder->dir, living_thread(recorder->dir), "statm", &text) ||
        !(second = strchr(buffer_text(&text), ' ')) ||
        (recorder->image && fstat(recorder->image->home->fd, &home)))
        return 0;
    uint64_t all = strtoull(second, NULL, 10) * GUEST_PAGE;
    return all - MIN(all, (uint64_t)home.st_blocks * 512);
}

void triggers_check(struct recorder *recorder)
{
    uint64_t limit = recorder->options.stop_on_rss;
    if (!limit || (recorder->image && !recorder->image->started) ||
        monotonic_ns() - recorder->triggers.checked_ns < CHECK_EVERY_NS)
        return;
    recorder->triggers.checked_ns = monotonic_ns();
    if (resident_size(recorder) >= limit)
        fire(recorder,
             xasprintf("the program's resident memory reached %" PRIu64 " MB", limit >> 20));
}
