// One line of `hindcast doctor`. Any file adds one with REGISTER(doctor_checks, ...).
// A check changes nothing on the machine and uses no network.
#pragma once

#include "base/buffer.h"
#include "cli/command.h"

enum check_status {
    CHECK_OK,
    CHECK_LIMITED, // works in part, or is optional and not set up
    CHECK_UNAVAILABLE,
};

struct check_result {
    enum check_status status;
    struct buffer detail;
    struct buffer remedy; // empty if there is nothing to do
};

struct doctor_check {
    const char *name; // scripts rely on it: "core-limit"
    enum command_group group;
    void (*run)(struct check_result *result);
};

DECLARE_REGISTRY(doctor_checks, struct doctor_check);

void check_report(struct check_result *result, enum check_status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
void check_remedy(struct check_result *result, const char *format, ...) PRINTF_LIKE(2, 3);
void check_result_deinit(struct check_result *result);

// The first line of a file such as a kernel setting, which the caller frees; NULL if unreadable.
char *check_read_setting(const char *path);
// Whether this process has the capability, such as CAP_SYS_PTRACE.
bool check_has_capability(unsigned capability);
