#include "support/unit.h"

#include "base/buffer.h"
#include "base/map.h"
#include "base/vec.h"

TEST(map_agrees_with_an_array)
{
    enum {
        KEYS = 500
    };
    uint64_t expected[KEYS] = {0}, seed = 1;
    DEFER(map_deinit) struct map map = {0};
    for (uint64_t step = 1; step < 50000; step++) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        uint64_t index = (seed >> 33) % KEYS, key = index << 12;
        const union map_value *found = map_find(&map, key);
        assert_int_equal(found ? found->number : 0, expected[index]);
        if (seed >> 63) {
            map_slot(&map, key)->number = expected[index] = step;
        } else {
            assert_int_equal(map_remove(&map, key), expected[index] != 0);
            expected[index] = 0;
        }
    }
    size_t visited = 0;
    map_each (entry, &map) {
        assert_int_equal(entry->value.number, expected[entry->key >> 12]);
        visited++;
    }
    assert_int_equal(visited, map.count);
}

TEST(equal_strings_intern_to_one_pointer)
{
    DEFER(string_map_deinit) struct string_map map = {0};
    const char *first = string_map_intern(&map, "mutex!", 5);
    assert_string_equal(first, "mutex");
    assert_ptr_equal(string_map_intern(&map, "mutex?", 5), first);
    assert_null(string_map_find(&map, "mute", 4));
    assert_int_equal(map.count, 1);
}

TEST(a_vector_can_push_its_own_item)
{
    DEFER(vec_deinit) u64_vec numbers = {0};
    vec_push(&numbers, 1);
    for (int i = 0; i < 99; i++)
        vec_push(&numbers, *vec_last(&numbers) + 1);
    uint64_t sum = 0;
    vec_each (number, &numbers)
        sum += *number;
    assert_int_equal(sum, 5050);
}

TEST(long_formats_are_not_cut)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(buffer_deinit) struct buffer buffer = {0};
    buffer_printf(&buffer, "%s|", arena_printf(&arena, "%70000d", 7));
    assert_int_equal(buffer.size, 70001);
    assert_string_equal(buffer.data + 69999, "7|");
}

UNIT_TESTS(containers, cmocka_unit_test(map_agrees_with_an_array),
           cmocka_unit_test(equal_strings_intern_to_one_pointer),
           cmocka_unit_test(a_vector_can_push_its_own_item),
           cmocka_unit_test(long_formats_are_not_cut));
