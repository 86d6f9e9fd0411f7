#include "symbols/source_text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/strings.h"

enum {
    LONGEST_LINE = 160,
    LARGEST_SOURCE = 64 << 20,
};

// The evidence chooses the path and a report gets passed on, so nothing but source is quoted.
static bool is_source_name(const char *path)
{
    static const char *const endings[] = {".c",   ".h",  ".cc", ".cpp", ".cxx", ".hh",  ".hpp",
                                          ".hxx", ".rs", ".go", ".zig", ".S",   ".inc", ".f90"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (string_ends(path, endings[i]))
            return true;
    return false;
}

bool source_line_read(const char *path, uint32_t line, uint64_t not_after_ns, struct buffer *out)
{
    struct stat status;
    if (!path || !line || !is_source_name(path) || stat(path, &status) ||
        !S_ISREG(status.st_mode) || status.st_size > LARGEST_SOURCE ||
        (uint64_t)status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec > not_after_ns)
        return false;
    DEFER(buffer_deinit) struct buffer file = {0};
    SCOPED(error_free) struct error *err = file_read(path, &file);
    const char *text = err ? NULL : buffer_text(&file);
    while (text && --line)
        text = (text = strchr(text, '\n')) ? text + 1 : NULL;
    if (!text)
        return false;
    text += strspn(text, " \t");
    size_t length = strcspn(text, "\r\n");
    buffer_append(out, text, MIN(length, LONGEST_LINE));
    return length > 0;
}
