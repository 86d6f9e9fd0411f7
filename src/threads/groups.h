// Folds threads: by stack, and the idle ones by role.
#pragma once

#include "threads/triage.h"

// Fills in `groups`, and each thread's `group`, afresh.
void groups_build(struct triage *triage);
// Fills in `suspects`, `roles` and `class_counts`, once the chains have been followed.
void groups_rank(struct triage *triage);
void groups_clear(struct triage *triage);
