// Heap snapshots. Whatever is read can be written, and then loses nothing unannounced.
#include "format/gcdump.h"

#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/reports.h"

static bool write_and_read(const struct graph *graph, struct graph *out)
{
    SCOPED(close) int fd = memfd_create("gcdump", MFD_CLOEXEC);
    if (!fuzz_ok(gcdump_write(graph, fd)))
        return false;
    DEFER(mapped_file_close) struct mapped_file file = {0};
    ASSERT(fuzz_ok(mapped_file_adopt(dup(fd), &file)));
    ASSERT(fuzz_ok(gcdump_read(file.data, file.size, out)));
    return true;
}

FUZZ_TARGET(gcdump)
{
    DEFER(graph_deinit) struct graph totals = {.totals_only = true}, graph = {0};
    if (!gcdump_recognise(data, size) || !fuzz_ok(gcdump_read(data, size, &totals)) ||
        !fuzz_ok(gcdump_read(data, size, &graph)))
        return;
    fuzz_report_heap(&graph);
    DEFER(leak_deinit) struct leak leak = {0};
    leak_add_heap(&leak, &graph, 0);
    fuzz_report_leak(&leak, NULL);

    DEFER(graph_deinit) struct graph reachable = {0}, again = {0};
    if (write_and_read(&graph, &reachable) && !reachable.warnings.count)
        ASSERT(write_and_read(&reachable, &again) && again.count == reachable.count);
}
