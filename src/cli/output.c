#include "cli/output.h"

#include <fcntl.h>

#include "base/strings.h"

struct error *output_open(struct output *output)
{
    FILE *stream = stdout;
    if (output->path && !string_equal(output->path, "-")) {
        TRY(new_file_create(output->path, output->force, &output->file));
        stream = fdopen(fcntl(output->file.fd, F_DUPFD_CLOEXEC, 3), "w");
        if (!stream)
            return error_errno("cannot write %s", output->path);
    }
    output->text = text_on(stream);
    return NULL;
}

struct error *output_commit(struct output *output)
{
    if (fflush(output->text.stream) || ferror(output->text.stream))
        return error_remedy(error_errno("cannot write %s", output->path ? output->path : "output"),
                            "free some space, or write it elsewhere with -o");
    return output->file.path ? new_file_commit(&output->file) : NULL;
}

void output_close(struct output *output)
{
    if (output->text.stream && output->text.stream != stdout)
        fclose(output->text.stream);
    output->text.stream = NULL;
    new_file_close(&output->file);
}
