// Answers the runtime's requests until the recording is over.
#include "record/recorder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/proc.h"

enum {
    IDLE_CHECK_NS = 20000000
};

static struct home *volatile served_home; // for recorder_wake

static bool streams_are_one(int dir)
{
    struct stat out, err;
    return fstatat(dir, "fd/1", &out, 0) == 0 && fstatat(dir, "fd/2", &err, 0) == 0 &&
           out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

struct error *recorder_init(struct recorder *recorder, const struct record_options *options,
                            pid_t pid)
{
    *recorder = (struct recorder){
        .options = *options,
        .pid = pid,
        .dir = proc_open(pid),
        .pidfd = (int)SYS(pidfd_open, pid),
        .stream = {0, 1, 2},
        .offered = features_of_processor(options->cpu_level),
        .wait_status = -1,
        .listener = -1,
    };
    if (recorder->dir < 0 || recorder->pidfd < 0)
        return error_remedy(error_new("cannot watch process %d", pid),
                            "recording needs /proc and Linux 5.13 or later");
    recorder->streams_are_one = streams_are_one(recorder->dir);
    TRY(triggers_init(&recorder->triggers, options));
    TRY(writer_create(options, &recorder->writer));
    recorder->files.writer = recorder->writer;
    SCOPED(error_free) struct error *deaf = control_listen(pid, &recorder->listener);
    if (deaf)
        options->warn(deaf->message);
    return NULL;
}

void recorder_drop_image(struct recorder *recorder)
{
    struct image *image = TAKE(recorder->image);
    if (!image)
        return;
    served_home = NULL;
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
    free(recorder->end);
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
    struct image *image = recorder->image;
    if (!image || atomic_exchange(&image->shared->stop_wanted, 1) || !image->started)
        return;
    siginfo_t kick = {.si_signo = SIGBUS, .si_code = SI_QUEUE};
    kick.si_int = KICK_VALUE;
    SYS(pidfd_send_signal, recorder->pidfd, SIGBUS, &kick);
}

static void serve_start(struct recorder *recorder)
{
    struct image *image = recorder->image;
    facts_write_program(recorder);
    image_write(recorder, image);
    writer_follow(recorder->writer, image->shared, image->home->memory + HOME_LOG);
    image->started = true;
    if (recorder->options.ready_file) {
        SCOPED(close)
        int fd = open(recorder->options.ready_file, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0)
            recorder->options.warn("cannot create the file named by --ready-file");
        recorder->options.ready_file = NULL;
    }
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
    word[1] = changes ? MAPPED_VOLATILE : MAPPED_STORED;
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
        follow_exec(recorder, (pid_t)word[0]);
        return;
    case REQUEST_ENDED:
        if (!recorder->end)
            recorder->end = describe_end((enum end_reason)word[0], word[1]);
        home_answer(image->home);
        recorder_drop_image(recorder);
        return;
    default:
        serve_translator(recorder);
    }
    home_answer(image->home);
}

bool recorder_serve(struct recorder *recorder)
{
    if (!recorder->image)
        return false;
    served_home = recorder->image->home;
    const struct error *failure = writer_failure(recorder->writer);
    if (failure)
        recorder_stop(recorder, "%s", failure->message);
    uint64_t now = monotonic_ns();
    if (now - recorder->listened_at >= IDLE_CHECK_NS) {
        recorder->listened_at = now;
        control_serve(recorder, recorder->listener);
    }
    triggers_check(recorder);
    if (home_wait(recorder->image->home, IDLE_CHECK_NS))
        serve_request(recorder);
    else if (poll(&(struct pollfd){recorder->pidfd, POLLIN, 0}, 1, 0) > 0)
        recorder_drop_image(recorder);
    return recorder->image != NULL;
}

struct error *recorder_finish(struct recorder *recorder)
{
    facts_write_end(recorder);
    struct error *err = writer_finish(recorder->writer);
    control_serve(recorder, recorder->listener);
    close_scoped(&recorder->listener);
    recorder->listener = -1;
    vec_each (request, &recorder->stoppers) {
        if (err)
            control_fail(request, error_new("%s", err->message));
        else
            control_reply(request, "stopped recording process %d: %s", recorder->pid,
                          recorder->options.path);
    }
    return err;
}
