// Answers the runtime's requests until the recording is over.
#include "record/crew.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/strings.h"
#include "format/trace_ring.h"
#include "record/intervals.h"
#include "record/living.h"
#include "record/twin.h"
#include "target/proc.h"

enum {
    IDLE_CHECK_NS = 20000000,
    EXIT_PATIENCE_MS = 500,
    ESCORT_CHECK_NS = 200000,
};

static _Thread_local struct home *volatile served_home; // for recorder_wake

static bool streams_are_one(int process)
{
    SCOPED(close) int dir = living_dir(process);
    struct stat out, err;
    return fstatat(dir, "fd/1", &out, 0) == 0 && fstatat(dir, "fd/2", &err, 0) == 0 &&
           out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

static struct error *create_trace(struct recorder *recorder, const struct subject *subject)
{
    struct crew *crew = recorder->crew;
    struct proc_stat stat = {0};
    proc_read_stat(recorder->dir, 0, &stat);
    for (char *slash; (slash = strchr(stat.name, '/'));)
        *slash = '_';
    const char *program = subject->command ? path_basename(subject->command[0]) : stat.name;
    pthread_mutex_lock(&crew->lock);
    recorder->options.path = recorder->path =
        crew_name_trace(crew, program, recorder->pid, subject->is_first);
    struct error *err = writer_create(&recorder->options, &recorder->writer);
    pthread_mutex_unlock(&crew->lock);
    return err;
}

struct error *recorder_init(struct recorder *recorder, struct crew *crew,
                            const struct subject *subject)
{
    pid_t pid = subject->pid;
    *recorder = (struct recorder){
        .crew = crew,
        .options = crew->options,
        .mode = subject->mode,
        .is_first = subject->is_first,
        .pid = pid,
        .dir = proc_open(pid),
        .pidfd = (int)SYS(pidfd_open, pid),
        .attached = !subject->command,
        .command = subject->command,
        .stream = {0, 1, 2},
        .offered = features_of_processor(crew->options.cpu_level),
        .wait_status = -1,
        .listener = -1,
        .log = -1,
    };
    recorder->hold = (struct held_process){recorder->dir, .pid = pid};
    if (!subject->is_first) {
        recorder->options.ready_file = NULL;
        recorder->options.show_status = NULL;
    }
    if (recorder->dir < 0 || recorder->pidfd < 0)
        return error_remedy(error_new("cannot watch process %d", pid),
                            "recording needs /proc and Linux 5.13 or later");
    recorder->streams_are_one = streams_are_one(recorder->dir);
    TRY(triggers_init(&recorder->triggers, &recorder->options));
    TRY(create_trace(recorder, subject));
    recorder->files.writer = recorder->writer;
    recorder->intervals = intervals_create(recorder);
    logbook_open(recorder);
    if (recorder->intervals && string_equal(subject->mode, CHILD_MODE))
        recorder->is_on_trial = true;
    else if (recorder->intervals && recorder->options.children)
        children_leave_out_present(recorder);
    if (!recorder->is_on_trial && !string_equal(recorder->path, crew->options.path))
        recorder_warn(recorder, "recording process %d to %s", pid, recorder->path);
    SCOPED(error_free) struct error *deaf = control_listen(pid, &recorder->listener);
    if (deaf)
        recorder_warn(recorder, "%s", deaf->message);
    return NULL;
}

void recorder_discard(struct recorder *recorder)
{
    struct stat trace;
    if (!recorder->writer)
        return;
    writer_destroy(TAKE(recorder->writer));
    SCOPED(free) char *folder = xasprintf("%s" RING_SUFFIX, recorder->path);
    if (recorder->options.ring)
        error_free(ring_folder_remove_idle(folder));
    if (lstat(recorder->path, &trace) == 0 && S_ISREG(trace.st_mode))
        unlink(recorder->path);
    logbook_discard(recorder);
}

void recorder_drop_image(struct recorder *recorder)
{
    struct image *image = TAKE(recorder->image);
    if (!image)
        return;
    served_home = NULL;
    twin_finish(recorder, image, true);
    writer_follow(recorder->writer, NULL, NULL);
    recorder->clock = image->shared->clock + 1;
    memcpy(recorder->stream, image->shared->stream, sizeof recorder->stream);
    // A child that was forked still maps the runtime's code, which would keep all of this alive.
    fallocate(image->home->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, HOME_TABLES,
              HOME_FILE_SIZE - HOME_TABLES);
    image_destroy(image);
}

void recorder_deinit(struct recorder *recorder)
{
    served_home = NULL;
    writer_destroy(recorder->writer);
    image_destroy(recorder->image);
    files_deinit(&recorder->files);
    triggers_deinit(&recorder->triggers);
    hold_release(&recorder->hold);
    intervals_destroy(recorder->intervals);
    vec_deinit(&recorder->marks);
    vec_deinit(&recorder->known_children);
    filters_deinit(&recorder->filters);
    free(recorder->end);
    free(recorder->path);
    close_scoped(&recorder->log);
    vec_deinit(&recorder->stoppers);
    close_scoped(&recorder->listener);
    close_scoped(&recorder->dir);
    close_scoped(&recorder->pidfd);
}

void recorder_wake(void)
{
    if (served_home)
        home_wake(served_home);
}

void recorder_stop(struct recorder *recorder, const char *format, ...)
{
    if (!recorder->end) {
        struct buffer reason = {0};
        BUFFER_FORMAT_ARGUMENTS(&reason, format);
        recorder->end = buffer_take(&reason);
    }
    if (recorder->image)
        detach_hasten(recorder);
}

bool recorder_process_ended(const struct recorder *recorder)
{
    return poll(&(struct pollfd){recorder->pidfd, POLLIN, 0}, 1, 0) > 0;
}

bool recorder_process_ends_soon(const struct recorder *recorder)
{
    return poll(&(struct pollfd){recorder->pidfd, POLLIN, 0}, 1, EXIT_PATIENCE_MS) > 0;
}

static void serve_start(struct recorder *recorder)
{
    struct image *image = recorder->image;
    if (recorder->hold.threads.count) { // it was stopped, and is to stay so
        error_free(hold_stop(&recorder->hold));
        hold_release(&recorder->hold);
    }
    if (!recorder->program_noted)
        facts_write_program(recorder);
    recorder->program_noted = true;
    if (recorder->is_on_trial)
        recorder_warn(recorder, "recording process %d to %s", recorder->pid, recorder->path);
    recorder->is_on_trial = false;
    if (recorder->intervals)
        children_look(recorder);
    if (image->shared->twin_wanted)
        image->twin = twin_find(recorder, image);
    image_write(recorder, image);
    writer_follow(recorder->writer, image->shared, image->home->memory + HOME_LOG);
    image->started = true;
    if (recorder->paused_at && !recorder->intervals)
        recorder_note(recorder, "attached: the process stood still for %.1f ms",
                      (double)(monotonic_ns() - recorder->paused_at) / 1e6);
    recorder->paused_at = 0;
    crew_announce_ready(&recorder->options);
    recorder->options.ready_file = NULL;
}

static void serve_mapped(struct recorder *recorder, uint64_t *word)
{
    uint64_t size = word[1], offset = word[3];
    unsigned flags = (unsigned)word[4];
    SCOPED(close) int fd = (int)SYS(pidfd_getfd, recorder->pidfd, word[2]);
    if (fd < 0) {
        word[0] = 0;
        word[1] = flags & MAP_FLAG_SHARED ? MAPPED_VOLATILE : MAPPED_UNREAD;
        return;
    }
    char path[4096] = "";
    SCOPED(free) char *link = xasprintf("/proc/self/fd/%d", fd);
    (void)!readlink(link, path, sizeof path - 1);
    bool changes = file_is_volatile(fd, path, flags);
    word[0] = files_add(&recorder->files, fd, path, offset, size, !changes);
    word[1] = changes ? MAPPED_VOLATILE : file_is_data(fd, path) ? MAPPED_QUIET : MAPPED_STORED;
}

static void serve_find_mapping(struct mappings *mappings, uint64_t *word)
{
    uint64_t inode = word[0], address = word[1];
    word[1] = 0;
    mappings_refresh(mappings);
    vec_each (mapping, &mappings->all) {
        const struct region *region = &mapping->region;
        if (mapping->inode != inode || region->start < address || region->flags & REGION_SHARED)
            continue;
        word[0] = region->start;
        word[1] = region->end - region->start;
        word[2] = region->flags & MAP_FLAG_ACCESS;
        return;
    }
}

static void serve_stack_limit(struct mappings *mappings, uint64_t *word)
{
    const struct region added = mappings_raise_stack_limit(mappings, word[0]);
    word[0] = added.start;
    word[1] = added.end - added.start;
    word[2] = added.flags;
}

static void serve_translator(struct recorder *recorder)
{
    SCOPED(error_free) struct error *err = translator_serve(recorder->image->translator);
    if (err) {
        recorder_stop(recorder, "%s", err->message);
        recorder->image->home->control->word[0] = NO_ANSWER;
    }
    facts_write_features(recorder);
}

static void serve_request(struct recorder *recorder)
{
    struct image *image = recorder->image;
    struct translator *translator = image->translator;
    uint64_t *word = image->home->control->word;
    uint32_t request = image->home->control->request;
    image->mappings.fresh &= request == REQUEST_START;
    switch (request) {
    case REQUEST_START:
        serve_start(recorder);
        break;
    case REQUEST_MAPPED:
        serve_mapped(recorder, word);
        break;
    case REQUEST_FIND_MAPPING:
        serve_find_mapping(&image->mappings, word);
        break;
    case REQUEST_STACK_LIMIT:
        serve_stack_limit(&image->mappings, word);
        break;
    case REQUEST_WATCH:
        dirty_watch(image->dirty, (struct span){word[0], word[1]});
        break;
    case REQUEST_CAREFUL:
        word[0] =
            translator_set_site(translator, &translator->instrumentation.careful, word[0], word[1]);
        break;
    case REQUEST_KEYFRAME:
        word[0] = keyframe_write(recorder);
        break;
    case REQUEST_WRITTEN:
        triggers_see_output(recorder, word[0], word[1], word[2]);
        break;
    case REQUEST_EXEC:
        twin_finish(recorder, image, true);
        follow_exec(recorder, (pid_t)word[0]);
        return;
    case REQUEST_ENDED:
        if (!recorder->end && !(image->leave_wanted && word[0] == END_ASKED))
            recorder->end = describe_end((enum end_reason)word[0], word[1]);
        twin_finish(recorder, image, true);
        dirty_drop_userfault(image->dirty);
        detach_serve(recorder, word[0] != END_SINGLE_STEP); // its trap flag would hit our calls
        recorder_drop_image(recorder);
        return;
    case REQUEST_INTERVAL:
        word[0] = intervals_count(recorder, word[0]);
        break;
    case REQUEST_CENSUS:
        intervals_take_census(recorder, word[0]);
        break;
    case REQUEST_FILTER:
        word[0] = new_filter_admit(recorder, word[0]);
        break;
    case REQUEST_FORKED:
    case REQUEST_CHILD_EXEC:
        children_serve(recorder, request == REQUEST_FORKED ? ARRIVES_FORKED : ARRIVES_BY_EXEC,
                       (pid_t)word[0]);
        break;
    default:
        serve_translator(recorder);
    }
    home_answer(image->home);
}

void recorder_attend(struct recorder *recorder)
{
    control_serve(recorder, recorder->listener);
    if (crew_is_interrupted()) {
        recorder->stopped_on_request |= !recorder->end;
        recorder_stop(recorder, "it was interrupted");
    }
    marks_tend(recorder);
    logbook_show_status(recorder);
}

bool recorder_serve(struct recorder *recorder)
{
    if (!recorder->image)
        return recorder->intervals && intervals_watch(recorder);
    served_home = recorder->image->home;
    const struct error *failure = writer_failure(recorder->writer);
    if (failure && !recorder->end)
        recorder_stop(recorder, "%s", failure->message);
    bool escorting = recorder->hold.threads.count;
    uint64_t now = monotonic_ns();
    if (escorting || now - recorder->listened_at >= IDLE_CHECK_NS ||
        now >= intervals_next_census(recorder)) {
        recorder->listened_at = now;
        recorder_attend(recorder);
        intervals_tend(recorder);
        twin_finish(recorder, recorder->image, false);
        detach_hasten(recorder);
    }
    triggers_check(recorder);
    uint64_t until_census = MAX(intervals_next_census(recorder), now + 1) - now;
    if (home_wait(recorder->image->home,
                  (long)MIN(until_census, escorting ? ESCORT_CHECK_NS : IDLE_CHECK_NS)))
        serve_request(recorder);
    else if (recorder_process_ended(recorder))
        recorder_drop_image(recorder);
    return recorder->image || recorder->intervals;
}

static void answer_stoppers(struct recorder *recorder, const struct error *failure)
{
    control_serve(recorder, recorder->listener);
    marks_tend(recorder);
    close_scoped(&recorder->listener);
    recorder->listener = -1;
    vec_each (request, &recorder->stoppers) {
        if (failure)
            control_fail(request, error_new("%s", failure->message));
        else if (recorder->is_on_trial)
            control_reply(request, "stopped recording process %d: no interval began",
                          recorder->pid);
        else
            control_reply(request, "stopped recording process %d: %s", recorder->pid,
                          recorder->path);
    }
}

void recorder_conclude(struct recorder *recorder)
{
    facts_write_end(recorder);
    SCOPED(error_free) struct error *failure = writer_finish(recorder->writer);
    const char *end = recorder->end;
    if (recorder->options.show_status)
        recorder->options.show_status(NULL);
    if (failure)
        recorder->crew->failed = true;
    if ((end && !recorder->stopped_on_request) || failure)
        recorder_warn(recorder, "the recording ended early: %s. The trace is whole up to there%s",
                      end && !recorder->stopped_on_request ? end : failure->message,
                      end ? ", and the program runs on." : ".");
    else if (recorder->attached && recorder->is_first)
        recorder_warn(recorder, "the recording has ended: %s. The trace is %s",
                      end ? end : "the program ended", recorder->path);
    else
        recorder_note(recorder, "the recording has ended: %s", end ? end : "the program ended");
    answer_stoppers(recorder, failure);
}
