// Where nothing can replay a recording, says so, instead of calling the file unknown.
#include "format/trace.h"
#include "target/open.h"

#ifndef __x86_64__
static struct error *refuse(struct target_source *source, const struct target_options *options,
                            struct target **out)
{
    (void)options;
    (void)out;
    if (!trace_recognise(source->file.data, source->file.size))
        return NULL;
    return error_remedy(
        error_new("a recording opens only on an x86-64 machine"),
        "open it there, where `hindcast dump TRACE@POSITION` can make a core of it");
}

static const struct target_opener opener = {"a recording (on x86-64)", OPENER_SIGNATURE, true,
                                            refuse};
REGISTER(target_openers, opener);
#endif
