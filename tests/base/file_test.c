#include "support/unit.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

TEST(a_new_file_is_private_and_appears_whole)
{
    struct new_file file, second;
    struct stat status;
    assert_ok(new_file_create("result", false, &file));
    assert_true(fd_write_all(file.fd, "one", 3));
    assert_int_equal(stat("result", &status), -1);
    assert_ok(new_file_commit(&file));
    new_file_close(&file);
    assert_int_equal(stat("result", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    assert_fails_with(new_file_create("result", false, &second), "already exists");
    assert_ok(new_file_create("result", true, &second));
    new_file_close(&second); // abandoned, so the first survives
    DEFER(buffer_deinit) struct buffer content = {0};
    assert_ok(file_read("result", &content));
    assert_string_equal(content.data, "one");
    unlink("result");
}

TEST(a_pipe_can_be_mapped)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_true(fd_write_all(ends[1], "piped", 5));
    close(ends[1]);
    DEFER(mapped_file_close) struct mapped_file file = {0};
    assert_ok(mapped_file_adopt(ends[0], &file));
    assert_int_equal(file.size, 5);
    assert_memory_equal(file.data, "piped", 5);
    assert_fails_with(mapped_file_open(".", &file), "is a folder");
}

UNIT_TESTS(file, cmocka_unit_test(a_new_file_is_private_and_appears_whole),
           cmocka_unit_test(a_pipe_can_be_mapped));
