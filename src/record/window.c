// Tells `hindcast save` where the recording is and how much it holds.
#include <inttypes.h>

#include "record/recorder.h"

// Replies, once all that has been logged is on disk: nanoseconds held, the history's size, the
// base's size, and the trace's path.
static void window(struct recorder *recorder, struct control_request *request)
{
    const struct image *image = recorder->image;
    if (image && image->started)
        writer_follow(recorder->writer, image->shared, image->home->memory + HOME_LOG);
    SCOPED(free) char *path = realpath(recorder->options.path, NULL);
    if (!path) {
        control_fail(request, error_remedy(error_errno("%s", recorder->options.path),
                                           "move the trace back to where it is being recorded"));
        return;
    }
    struct store_status status = writer_status(recorder->writer);
    control_reply(request, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %s", status.held_ns, status.size,
                  status.base_size, path);
}
static const struct control_verb window_verb = {"window", .run = window};
REGISTER(control_verbs, window_verb);
