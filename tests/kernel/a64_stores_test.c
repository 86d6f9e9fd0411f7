#include "support/unit.h"

#include "kernel/a64_stores.h"

#define DATA 0xffff000000001000

// A replay over three words of a dump, which x1 points at.
struct scene {
    struct a64_entries entries;
    struct a64_stores stores;
    struct a64_cpu cpu;
};

static void scene_deinit(struct scene *scene)
{
    a64_stores_deinit(&scene->stores);
    a64_entries_deinit(&scene->entries);
}

static void set_up(struct scene *scene, uint64_t first, uint64_t second, uint64_t third)
{
    const uint64_t words[] = {first, second, third};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        vec_push(&scene->entries.words, {words[i], A64_LOADED, (uint64_t)1 << i});
        map_slot(&scene->entries.places, DATA + i * 8)->number = i + 1;
    }
    a64_stores_init(&scene->stores, &scene->entries);
    a64_cpu_forget(&scene->cpu, 0, 31);
    scene->cpu.x[1] = a64_sure(DATA);
}

// Returns the odds that all stores so far have happened.
static double run(struct scene *scene, uint32_t word)
{
    a64_cpu_execute(&scene->cpu, &scene->stores.memory, word);
    return scene->stores.odds;
}

static bool is_even(double odds)
{
    return odds > 0.999 && odds < 1.001;
}

TEST(a_store_that_a_later_one_mends_counts_for_the_later_moment)
{
    DEFER(scene_deinit) struct scene scene = {0};
    set_up(&scene, 0x100, 0, 0);
    scene.cpu.x[2] = a64_sure(1);
    assert_true(run(&scene, 0xf900003f) < 0.5); // str xzr, [x1]
    assert_true(run(&scene, 0x39000422) > 1.5); // strb w2, [x1, #1]
}

TEST(what_comes_from_a_word_that_then_changes_tells_nothing)
{
    DEFER(scene_deinit) struct scene scene = {0};
    set_up(&scene, 5, 4, 0);
    run(&scene, 0xf9400022);                       // ldr x2, [x1]
    assert_true(run(&scene, 0xf9000422) < 0.9);    // str x2, [x1, #8]
    run(&scene, 0x91000442);                       // add x2, x2, #1
    assert_true(is_even(run(&scene, 0xf9000022))); // str x2, [x1]
}

TEST(a_lock_that_is_still_held_has_not_been_released)
{
    DEFER(scene_deinit) struct scene held = {0};
    DEFER(scene_deinit) struct scene released = {0};
    set_up(&held, 1, 0, 0);
    set_up(&released, 0, 0, 0);
    assert_true(run(&held, 0x089ffc3f) < 0.05); // stlrb wzr, [x1]
    assert_true(is_even(run(&released, 0x089ffc3f)));
    assert_true(released.stores.is_overtaken && !held.stores.is_overtaken);
}

TEST(values_may_straddle_words_and_be_learnt_from_the_dump)
{
    DEFER(scene_deinit) struct scene scene = {0};
    set_up(&scene, 0, 0, 77);
    scene.cpu.x[2] = a64_sure(0x1122334455667788);
    run(&scene, 0xf8005022); // stur x2, [x1, #5]
    run(&scene, 0xb8406023); // ldur w3, [x1, #6]
    assert_int_equal(scene.cpu.x[3].bits, 0x44556677);
    run(&scene, 0xf9000824); // str x4, [x1, #16]
    assert_int_equal(scene.cpu.x[4].bits, 77);
    assert_int_equal(scene.cpu.x[4].trust, A64_GUESSED);
}

UNIT_TESTS(a64_stores, cmocka_unit_test(a_store_that_a_later_one_mends_counts_for_the_later_moment),
           cmocka_unit_test(what_comes_from_a_word_that_then_changes_tells_nothing),
           cmocka_unit_test(a_lock_that_is_still_held_has_not_been_released),
           cmocka_unit_test(values_may_straddle_words_and_be_learnt_from_the_dump));
