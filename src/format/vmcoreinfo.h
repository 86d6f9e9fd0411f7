// VMCOREINFO: the KEY=VALUE lines in which a kernel describes itself to readers of its dumps.
#pragma once

#include "base/common.h"

enum {
    VMCOREINFO_LIMIT = 8192,
    RELEASE_SIZE = 65,
};

struct vmcoreinfo {
    char text[VMCOREINFO_LIMIT]; // begins with a line feed
    char release[RELEASE_SIZE];
};

// False unless the bytes begin as such a text does.
bool vmcoreinfo_parse(const void *data, size_t size, struct vmcoreinfo *out);
// Copies the key's value; "" if there is none.
void vmcoreinfo_text(const struct vmcoreinfo *info, const char *key, char *out, size_t size);
// The key is a format: "OFFSET(%s.%s)". Leaves *out alone if there is no such number.
bool vmcoreinfo_number(const struct vmcoreinfo *info, uint64_t *out, const char *key, ...)
    PRINTF_LIKE(3, 4);
uint64_t vmcoreinfo_symbol(const struct vmcoreinfo *info, const char *name); // or 0
