// The seccomp filters that we have ourselves, and pass on to a program that we launch. Nobody
// inside a filter may read it, but a child can find out which calls it would be killed for.
#pragma once

#include <linux/seccomp.h>

#include "base/vec.h"

typedef VEC(struct seccomp_data) call_vec;

// None of the calls is carried out. Finds nothing if the filters forbid the trial itself.
void own_filters_find_fatal(const call_vec *calls, call_vec *fatal);
