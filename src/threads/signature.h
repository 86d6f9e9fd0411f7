// A name for a problem that is the same wherever and whenever it happens, for grouping reports.
// Users store signatures, so what goes into one must not change; docs/json.md states it.
#pragma once

#include "threads/triage.h"

struct signature {
    char text[64]; // "deadlock-3f9c0a51d2e47b86"
};

struct signature finding_signature(const struct triage *triage, const struct finding *finding);
