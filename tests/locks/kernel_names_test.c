#include "support/unit.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "locks/kernel_names.h"

static const char listing[] = "0000000000000000 A fixed_percpu_data\n"
                              "0000000000001000 T listed_function\n"
                              "0000000000002000 t ext4_sync_file\t[ext4]\n"
                              "0000000000003000 d ext4_li_mtx\t[ext4]\n"
                              "0000000000003020 d ext4_next\t[ext4]\n";

static const char *answer_with(uint64_t address, void *text)
{
    (void)address;
    return text;
}

// "module`name+offset", or "" for no name.
static const char *name_of(const char *file, const char *answer, uint64_t address, bool is_code)
{
    static char text[80];
    SCOPED(close) int fd = memfd_create("kallsyms", 0);
    assert_true(fd_write_all(fd, file, strlen(file)));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    SCOPED(kernel_names_destroy) struct kernel_names *names = kernel_names_create(path);
    kernel_names_ask(names, answer_with, (void *)answer);
    struct kernel_name name;
    if (!(is_code ? kernel_names_function : kernel_names_variable)(names, address, &name))
        return "";
    snprintf(text, sizeof text, "%s`%s+%d", name.module, name.name, (int)name.offset);
    return text;
}

TEST(the_kernels_answer_names_only_what_a_symbol_covers)
{
    assert_string_equal(name_of(listing, "rtnl_mutex+0x10/0x20", 9, false),
                        "vmlinux`rtnl_mutex+16");
    assert_string_equal(name_of(listing, "f+0x1/0x20 [xfs]", 9, true), "xfs`f+1");
    assert_string_equal(name_of(listing, "0xffff888000001000", 9, false), "");
    assert_string_equal(name_of(listing, "__bss_stop+0x8/0x1000", 9, false), "");
    assert_string_equal(name_of(listing, "before_a_hole+0x8/0x4000000", 9, false), "");
}

TEST(the_file_settles_what_the_kernel_does_not)
{
    assert_string_equal(name_of(listing, NULL, 0x2004, true), "ext4`ext4_sync_file+4");
    assert_string_equal(
        name_of(listing, "ext4_li_mtx+0x8/0xfffffffffffff000 [ext4]", 0x3008, false),
        "ext4`ext4_li_mtx+8");
    assert_string_equal(name_of(listing, "ext4_sync_file+0x900/0x40 [ext4]", 0x2900, false), "");
}

TEST(a_kernel_that_hides_its_addresses_is_not_asked)
{
    assert_string_equal(name_of("0000000000000000 T _text\n", "f+0x1/0x20", 9, true), "");
}

UNIT_TESTS(kernel_names, cmocka_unit_test(the_kernels_answer_names_only_what_a_symbol_covers),
           cmocka_unit_test(the_file_settles_what_the_kernel_does_not),
           cmocka_unit_test(a_kernel_that_hides_its_addresses_is_not_asked));
