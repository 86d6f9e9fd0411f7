// --manual and --module: the process runs natively until it calls for the recorder. Each interval
// is then an attach, an image of its own in the trace, and a detach.
#pragma once

#include "record/recorder.h"

struct intervals *intervals_create(struct recorder *recorder); // NULL without those options
void intervals_destroy(struct intervals *intervals);

// The threads are captured. Prepares the process to be recorded from here, or else to run natively.
struct error *intervals_decide(struct recorder *recorder, bool *record);
void intervals_resume_watch(struct recorder *recorder); // likewise, as an interval ends
// Waits for a moment while the process runs natively. False once the recording is over.
bool intervals_watch(struct recorder *recorder);

// During an interval.
void intervals_configure(const struct intervals *intervals, struct record_control *shared);
void intervals_tend(struct recorder *recorder);                        // call it often
uint64_t intervals_next_census(const struct recorder *recorder);       // when that is next due
bool intervals_count(struct recorder *recorder, bool opens);           // answers REQUEST_INTERVAL
void intervals_take_census(struct recorder *recorder, uint64_t count); // answers REQUEST_CENSUS
void intervals_note_exec(struct intervals *intervals);
