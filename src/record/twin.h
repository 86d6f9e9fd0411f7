// The twin is a child that the runtime forks as it arrives, and that only waits. It keeps a large
// heap as it was at that moment, so the first image can be read while the program runs on.
#pragma once

#include "record/recorder.h"

struct twin;
struct image_writer;

// Whether the process is large enough to need one, and can have one without harm.
bool twin_is_advisable(const struct recorder *recorder);
// The one that the runtime has made, or NULL.
struct twin *twin_find(struct recorder *recorder, struct image *image);
// True if the mapping's pages are left for twin_start.
bool twin_takes(struct twin *twin, const struct mapping *mapping);
// Goes on with the image on a thread of its own. The writer holds the log back meanwhile.
void twin_start(struct twin *twin, const struct image_writer *out);
// Once the image is whole, ends the twin and clears `image->twin`.
void twin_finish(struct recorder *recorder, struct image *image, bool wait);
