#include "format/vmcoreinfo.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/strings.h"

bool vmcoreinfo_parse(const void *data, size_t size, struct vmcoreinfo *out)
{
    memset(out, 0, sizeof *out);
    out->text[0] = '\n';
    if (size)
        memcpy(out->text + 1, data, strnlen(data, MIN(size, sizeof out->text - 2)));
    vmcoreinfo_text(out, "OSRELEASE", out->release, sizeof out->release);
    // The kernel also holds the format string that these lines were printed with.
    return string_starts(out->text, "\nOSRELEASE=") && out->release[0] && out->release[0] != '%' &&
           strstr(out->text, "\nSYMBOL(");
}

void vmcoreinfo_text(const struct vmcoreinfo *info, const char *key, char *out, size_t size)
{
    SCOPED(free) char *lead = xasprintf("\n%s=", key);
    const char *line = strstr(info->text, lead), *value = line ? line + strlen(lead) : "";
    snprintf(out, size, "%.*s", (int)strcspn(value, "\n"), value);
}

bool vmcoreinfo_number(const struct vmcoreinfo *info, uint64_t *out, const char *key, ...)
{
    DEFER(buffer_deinit) struct buffer name = {0};
    BUFFER_FORMAT_ARGUMENTS(&name, key);
    char value[32], *end;
    vmcoreinfo_text(info, name.data, value, sizeof value);
    bool bare_hex = string_starts(name.data, "SYMBOL(") || string_equal(name.data, "KERNELOFFSET");
    uint64_t number = strtoull(value, &end, bare_hex || string_starts(value, "0x") ? 16 : 10);
    if (!value[0] || *end)
        return false;
    *out = number;
    return true;
}

uint64_t vmcoreinfo_symbol(const struct vmcoreinfo *info, const char *name)
{
    uint64_t address = 0;
    vmcoreinfo_number(info, &address, "SYMBOL(%s)", name);
    return address;
}
