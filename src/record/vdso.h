// The vDSO's functions read clock pages that the kernel changes, so each is recorded as one call.
#pragma once

#include "translate/unit.h"

// Enters the functions of the vDSO whose bytes are given, and those of the old vsyscall page.
void vdso_survey(const void *bytes, size_t size, uint64_t address, struct instrumentation *out);
