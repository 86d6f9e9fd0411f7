// The parts of origin_explain(). Each adds to the sleuth's result, if it has anything to say.
#pragma once

#include "origin/sleuth.h"

struct error *explain_crash(struct sleuth *sleuth);
struct error *explain_unhandled(struct sleuth *sleuth, const struct triage *triage);
struct error *explain_waits(struct sleuth *sleuth, const struct triage *triage);
