#include "replay/trim.h"

struct error *trace_trim(const struct trace *trace, const char *name, struct trace_output *out)
{
    (void)trace, (void)name, (void)out;
    return error_new("the program's memory and files do not fit in the limit");
}
