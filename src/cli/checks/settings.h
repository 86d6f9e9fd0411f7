// What the kernel's settings mean for Hindcast. Apart from reading them, so that every value
// can be tested on any machine.
#pragma once

#include "cli/checks/check.h"

// `scope` is kernel.yama.ptrace_scope, or NULL without Yama.
void settings_judge_yama(const char *scope, bool can_trace_any, struct check_result *result);
// `pattern` is kernel.core_pattern, or NULL if it cannot be read.
void settings_judge_core_pattern(const char *pattern, struct check_result *result);
// `limit` is RLIMIT_CORE in bytes, UINT64_MAX for none.
void settings_judge_core_limit(uint64_t limit, const char *pattern, struct check_result *result);
