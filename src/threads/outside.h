// Waits of a live process that lead out of it: to a pipe, a socket, a file's lock or a child.
#pragma once

#include "threads/triage.h"

// Sets `awaits` for the first threads of each suspect group, and finds a deadlock of processes.
void outside_follow(struct triage *triage);
