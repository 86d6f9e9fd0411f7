#include <elf.h>
#include <unistd.h>

#include "format/core.h"
#include "support/unit.h"
#include "target/proc.h"

enum {
    MANY = 70000
};

static void count_note(struct core_note *note, void *context)
{
    assert_string_equal(note->owner, "TEST");
    assert_int_equal(note->data.size, 5);
    ++*(int *)context;
}

TEST(more_segments_than_the_header_can_count)
{
    SCOPED(free) struct core_segment *segments = xcalloc(MANY, sizeof *segments);
    for (size_t i = 0; i < MANY; i++)
        segments[i] = (struct core_segment){.address = i * 0x2000, .size = 0x1000};
    segments[MANY - 1].stored = 4;
    DEFER(buffer_deinit) struct buffer notes = {0}, head = {0};
    core_note_append(&notes, "TEST", 1, "hello", 5);
    core_file_lay_out(&head, EM_AARCH64, notes.size, segments, MANY);
    buffer_append(&head, notes.data, notes.size);

    int fd, found = 0;
    assert_ok(scratch_file_create(&fd));
    assert_true(fd_write_all(fd, head.data, head.size));
    assert_true(fd_pwrite_all(fd, "last", 4, segments[MANY - 1].offset));
    DEFER(mapped_file_close) struct mapped_file file = {0};
    assert_ok(mapped_file_adopt(fd, &file));
    DEFER(core_file_deinit) struct core_file core = {0};
    assert_ok(core_file_parse(&file, &core));
    assert_int_equal(core.segments.count, MANY);
    assert_true(core_file_each_note(&core, count_note, &found));
    assert_int_equal(found, 1);
    char bytes[8];
    assert_int_equal(core_file_read(&core, segments[MANY - 1].address + 1, bytes, 8), 3);
    assert_memory_equal(bytes, "ast", 3);
    assert_null(core_file_segment_at(&core, 0x1000));
}

TEST(lines_of_maps)
{
    struct region region;
    assert_true(proc_parse_region("1000-3000 r-xs 0000a000 fe:01 42    /a b (deleted)", &region));
    assert_int_equal(region.end, 0x3000);
    assert_int_equal(region.file_offset, 0xa000);
    assert_int_equal(region.flags, REGION_READ | REGION_EXECUTE | REGION_SHARED);
    assert_string_equal(region.path, "/a b (deleted)");
    assert_true(proc_parse_region("1000-3000 ---p 00000000 00:00 0 ", &region));
    assert_null(region.path);
    assert_false(proc_parse_region("Anonymous: 4 kB", &region));
}

UNIT_TESTS(core_file, cmocka_unit_test(more_segments_than_the_header_can_count),
           cmocka_unit_test(lines_of_maps));
