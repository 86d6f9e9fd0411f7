// Which of a live process's memory belongs in a dump. The choice is the kernel's default one.
// Pages that were never touched are not read: that would make the target's page tables grow.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/strings.h"
#include "target/elf_image.h"
#include "target/live.h"
#include "target/pagemap.h"

enum {
    POLICY_EXCLUDED = 1,  // by MADV_DONTDUMP, or as device memory
    POLICY_OWN_PAGES = 2, // some pages are in no file
};

static void read_policies(struct live *live)
{
    DEFER(buffer_deinit) struct buffer file = {0};
    proc_read(live->dir, live->speaker, "smaps", &file);
    uint64_t *policy = &map_slot(&live->dump_policies, 0)->number;
    char *rest = file.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        struct region region;
        if (proc_parse_region(line, &region))
            policy = &map_slot(&live->dump_policies, region.start)->number;
        else if (string_starts(line, "VmFlags:") && (strstr(line, " dd") || strstr(line, " io")))
            *policy |= POLICY_EXCLUDED;
        else if ((string_starts(line, "Anonymous:") || string_starts(line, "Swap:") ||
                  string_starts(line, "Private_Hugetlb:")) &&
                 !string_ends(line, " 0 kB"))
            *policy |= POLICY_OWN_PAGES;
    }
}

// Shared memory can hold what this process never touched, and reading a hole would fill it.
// Returns the address up to which it could tell.
static uint64_t list_shared(const struct live *live, const struct region *region, range_vec *data)
{
    char path[64];
    snprintf(path, sizeof path, "map_files/%" PRIx64 "-%" PRIx64, region->start, region->end);
    SCOPED(close) int fd = proc_open_file(live->dir, 0, path, O_RDONLY);
    uint64_t bias = region->start - region->file_offset, done = region->start;
    while (fd >= 0 && done < region->end) {
        off_t start = lseek(fd, (off_t)(done - bias), SEEK_DATA);
        if (start < 0)
            return errno == ENXIO ? region->end : done;
        off_t end = lseek(fd, start, SEEK_HOLE);
        if (end <= start || start + bias >= region->end)
            return end <= start ? done : region->end;
        done = MIN(ALIGN_UP(end + bias, 4096), region->end);
        ranges_add(data, start + bias, done);
    }
    return done;
}

uint64_t live_dump_extent(struct target *target, const struct region *region, range_vec *data)
{
    struct live *live = CONTAINER_OF(target, struct live, target);
    if (!live->dump_policies.count)
        read_policies(live);
    uint64_t policy = map_slot(&live->dump_policies, region->start)->number;
    bool is_file = region->path && region->path[0] == '/';
    bool lasts =
        is_file && !path_is_deleted(region->path) && !string_starts(region->path, "/dev/shm/");
    if (policy & POLICY_EXCLUDED || live_region_is_device(region) ||
        (!(region->flags & REGION_READ) && !(policy & POLICY_OWN_PAGES)))
        return 0;

    uint64_t done = region->start, end = region->end;
    // A .NET program's type names are in its assemblies, which few machines have. The runtime's own
    // come with the DAC that reads the dump.
    bool is_assembly = is_file && string_ends(region->path, ".dll");
    bool is_wanted = is_assembly && !strstr(region->path, "/Microsoft.NETCore.App/");
    if (lasts && !(policy & POLICY_OWN_PAGES) && !is_wanted) {
        const struct module *module = target_module_at(target, region->start);
        if (is_assembly ? region->file_offset != 0 : !module || module->start != region->start)
            return 0;
        end = region->start + sysconf(_SC_PAGESIZE); // its headers, for the build id
    } else if (region->flags & REGION_SHARED) {
        done = list_shared(live, region, data);
    } else if (!is_file && !string_equal(region->path, "[vdso]")) {
        done = pagemap_find(live->pagemap, PAGES_TOUCHED, done, end, data);
    }
    if (done < end)
        ranges_add(data, done, end);
    return end - region->start;
}
