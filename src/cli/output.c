#include "cli/output.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/strings.h"
#include "report/html/page.h"

static struct error *begin_page(struct output *output)
{
    if (isatty(fileno(output->text.stream)))
        return error_remedy(error_new("--html writes a page for a browser, not for a terminal"),
                            "add `-o report.html`");
    FILE *collector = open_memstream(&output->collected, &output->collected_size);
    if (!collector)
        return error_errno("cannot make the page");
    output->page = output->text.stream;
    output->text.stream = collector;
    return NULL;
}

// False if memory ran out while the JSON was collected.
static bool end_collecting(struct output *output)
{
    bool is_whole = !ferror(output->text.stream);
    is_whole &= fclose(output->text.stream) == 0;
    output->text.stream = TAKE(output->page);
    return is_whole;
}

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
    return output->html ? begin_page(output) : NULL;
}

struct error *output_commit(struct output *output)
{
    if (output->page) {
        if (!end_collecting(output))
            return error_remedy(error_new("out of memory for the page"), "use --json instead");
        html_write_page(output->text.stream, output->collected);
    }
    if (fflush(output->text.stream) || ferror(output->text.stream))
        return error_remedy(error_errno("cannot write %s", output->path ? output->path : "output"),
                            "free some space, or write it elsewhere with -o");
    return output->file.path ? new_file_commit(&output->file) : NULL;
}

void output_close(struct output *output)
{
    if (output->page)
        end_collecting(output);
    free(TAKE(output->collected));
    if (output->text.stream && output->text.stream != stdout)
        fclose(output->text.stream);
    output->text.stream = NULL;
    new_file_close(&output->file);
}
