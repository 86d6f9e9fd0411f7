#include "format/gcdump.h"

#include <string.h>

#include "base/file.h"
#include "support/unit.h"

#define GRAPH DEFER(graph_deinit) struct graph

enum {
    ITEMS = 200, // so that the distances between nodes need two bytes
    ARRAY = 0x100000,
    FIRST_ITEM = 0x800000,
    ITEM_SIZE = 32,
};

// A static array of items that point back to it, one item on a stack, and one that is garbage.
static void write_sample(struct mapped_file *file)
{
    GRAPH graph = {.taken_at = 1769864645123};
    uint32_t array = graph_add_type(&graph, &(struct graph_type){.name = "Shop.Item[]"});
    uint32_t item = graph_add_type(&graph, &(struct graph_type){"Shop.Item", .module = "Shop.dll"});
    graph_add_object(&graph, ARRAY, array, 90000, GENERATION_LARGE);
    for (uint64_t i = 2; i < ITEMS; i++)
        graph_add_edge(&graph, FIRST_ITEM + i * ITEM_SIZE);
    for (uint64_t i = 0; i < ITEMS; i++) {
        graph_add_object(&graph, FIRST_ITEM + i * ITEM_SIZE, item, i == 5 ? 24 : ITEM_SIZE,
                         i < 100 ? GENERATION_2 : GENERATION_0);
        graph_add_edge(&graph, ARRAY);
    }
    graph_add_root(&graph, &(struct graph_root){ROOT_STATIC, "Shop.Cache.All", .address = ARRAY});
    graph_add_root(&graph, &(struct graph_root){ROOT_STACK, .address = FIRST_ITEM + ITEM_SIZE});
    assert_ok(graph_finish(&graph));
    int fd;
    assert_ok(scratch_file_create(&fd));
    assert_ok(gcdump_write(&graph, fd));
    assert_ok(mapped_file_adopt(fd, file));
}

TEST(what_is_reachable_comes_back)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    write_sample(&file);
    GRAPH graph = {0};
    assert_ok(gcdump_read(file.data, file.size, &graph));
    assert_int_equal(graph.count, ITEMS);
    assert_int_equal(graph_find(&graph, FIRST_ITEM), NO_OBJECT);
    assert_int_equal(graph.taken_at, 1769864645123);
    assert_int_equal(graph.first_edge[1], ITEMS - 2);
    assert_int_equal(graph.edges[graph.first_edge[ITEMS - 1]], graph_find(&graph, ARRAY));
    assert_int_equal(graph.generation[0], GENERATION_LARGE);
    const struct graph_type *item = graph_type_of(&graph, 1);
    assert_string_equal(item->module, "Shop.dll");
    assert_int_equal(item->by_generation[GENERATION_2].bytes, 98 * ITEM_SIZE + 24);
    assert_int_equal(item->by_generation[GENERATION_0].count, 100);
    assert_int_equal(graph.roots.count, 2);
    assert_int_equal(graph.roots.items[0].kind, ROOT_STACK);
    assert_int_equal(graph.roots.items[1].kind, ROOT_STATIC);
    assert_string_equal(graph.roots.items[1].name, "Shop.Cache.All");
}

TEST(a_cut_file_is_never_a_smaller_heap)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    write_sample(&file);
    for (size_t size = 0; size < file.size; size++) {
        GRAPH graph = {0};
        SCOPED(error_free) struct error *err = gcdump_read(file.data, size, &graph);
        assert_true(err || graph.count == ITEMS);
    }
}

TEST(a_damaged_byte_is_an_error_or_harmless)
{
    DEFER(mapped_file_close) struct mapped_file file = {0};
    write_sample(&file);
    SCOPED(free) uint8_t *copy = xmalloc(file.size);
    size_t errors = 0;
    for (size_t i = 0; i < file.size; i++) {
        memcpy(copy, file.data, file.size);
        copy[i] ^= 0xc1;
        GRAPH graph = {0};
        SCOPED(error_free) struct error *err = gcdump_read(copy, file.size, &graph);
        errors += err != NULL;
    }
    assert_true(errors > ITEMS);
}

UNIT_TESTS(gcdump, cmocka_unit_test(what_is_reachable_comes_back),
           cmocka_unit_test(a_cut_file_is_never_a_smaller_heap),
           cmocka_unit_test(a_damaged_byte_is_an_error_or_harmless));
