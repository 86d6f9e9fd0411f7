// Labels that come from outside the program. The runtime logs them, one at a time.
#include <stdio.h>
#include <string.h>

#include "record/recorder.h"

void marks_tend(struct recorder *recorder)
{
    struct image *image = recorder->image;
    while (recorder->marks.count) {
        struct pending_mark *first = recorder->marks.items;
        if (image && (!image->started || image->shared->errands & ERRAND_MARK))
            return;
        if (image && !first->is_posted) {
            snprintf(image->shared->mark, sizeof image->shared->mark, "%s", first->label);
            image->shared->errands |= ERRAND_MARK;
            first->is_posted = true;
            detach_kick(recorder);
            return;
        }
        if (image)
            control_reply(&first->request, "marked");
        else
            control_fail(&first->request,
                         error_remedy(error_new("process %d is not being recorded at this moment",
                                                recorder->pid),
                                      "start an interval first"));
        memmove(first, first + 1, --recorder->marks.count * sizeof *first);
    }
}

static void mark(struct recorder *recorder, struct control_request *request)
{
    struct pending_mark *pending =
        vec_push(&recorder->marks, (struct pending_mark){.request = *request});
    snprintf(pending->label, sizeof pending->label, "%s", request->argument);
    marks_tend(recorder);
}
static const struct control_verb mark_verb = {"mark", .run = mark};
REGISTER(control_verbs, mark_verb);
