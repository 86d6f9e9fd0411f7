#include "heap/path.h"
#include "heap/retained.h"
#include "support/unit.h"

static uint64_t at(uint32_t object)
{
    return 0x10000 + (uint64_t)object * 1000;
}

static uint32_t add_type(struct graph *graph, const char *name)
{
    return graph_add_type(graph, &(struct graph_type){.name = name});
}

static void add_static(struct graph *graph, uint64_t address)
{
    graph_add_root(graph, &(struct graph_root){ROOT_STATIC, "App.Head", address});
}

// Objects come in a scrambled order, and some edges late.
static void build_random(struct graph *graph, unsigned seed)
{
    enum {
        COUNT = 61
    };
    uint32_t types[] = {add_type(graph, "A"), add_type(graph, "B")};
    for (uint32_t i = 0; i < COUNT; i++) {
        graph_add_object(graph, at(i * (seed % 60 + 1) % COUNT), types[rand_r(&seed) % 2], 24 + i,
                         GENERATION_2);
        for (int edges = rand_r(&seed) % 4; edges; edges--)
            graph_add_edge(graph, at(rand_r(&seed) % COUNT));
    }
    for (int i = 0; i < 3; i++) {
        graph_add_late_edge(graph, at(rand_r(&seed) % COUNT), at(rand_r(&seed) % COUNT));
        add_static(graph, at(rand_r(&seed) % COUNT));
    }
    assert_ok(graph_finish(graph));
}

TEST(dominators_agree_with_removing_each_object)
{
    for (unsigned seed = 0; seed < 300; seed++) {
        DEFER(graph_deinit) struct graph graph = {0};
        build_random(&graph, seed);
        DEFER(dominators_deinit) struct dominators tree = {0};
        DEFER(reach_deinit) struct reach reach = {0};
        dominators_compute(&graph, &tree);
        reach_compute(&graph, &reach);
        assert_int_equal(tree.count - 1, reach.live.count);
        assert_int_equal(tree.retained[0], reach.live.bytes);
        for (uint32_t node = 1; node < tree.count; node++) {
            struct tally reachable, retained;
            retained_by_object(&graph, tree.object[node], &reachable, &retained);
            assert_int_equal(tree.retained[node], retained.bytes);
        }
    }
}

TEST(edges_and_roots_find_their_objects)
{
    DEFER(graph_deinit) struct graph graph = {0};
    uint32_t type = add_type(&graph, "A");
    graph_add_object(&graph, 0x900000000, type, 5ULL << 30, GENERATION_LARGE);
    graph_add_edge(&graph, 0x1000);
    graph_add_edge(&graph, 0x1008);
    graph_add_object(&graph, 0x1000, type, 24, GENERATION_0);
    graph_add_late_edge(&graph, 0x1000, 0x900000000);
    add_static(&graph, 0xa00000000);
    add_static(&graph, 0x1018);
    assert_ok(graph_finish(&graph));
    assert_int_equal(graph_size(&graph, 0), 5ULL << 30);
    assert_int_equal(graph.dangling, 1);
    assert_memory_equal(graph.first_edge, ((uint32_t[]){0, 1, 2}), 12);
    assert_memory_equal(graph.edges, ((uint32_t[]){1, 0}), 8);
    assert_int_equal(graph.roots.count, 1);
    assert_int_equal(graph.roots.items[0].object, 0);
}

static void build_chain(struct graph *graph, uint32_t length, uint32_t (*type_at)(uint32_t))
{
    add_type(graph, "A");
    add_type(graph, "B");
    for (uint32_t i = 0; i < length; i++) {
        graph_add_object(graph, at(i), type_at(i), 32, GENERATION_2);
        graph_add_edge(graph, at(i + 1));
        graph_add_edge(graph, at(i - 1));
    }
    add_static(graph, at(0));
    assert_ok(graph_finish(graph));
}

static uint32_t alternating(uint32_t i)
{
    return i % 2;
}

static uint32_t never_thrice(uint32_t i)
{
    return __builtin_parity(i);
}

TEST(a_long_list_is_folded_and_retained_once)
{
    DEFER(graph_deinit) struct graph graph = {0};
    build_chain(&graph, 200001, alternating);
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(vec_deinit) string_vec lines = {0};
    struct path *paths;
    assert_int_equal(path_find_all(&graph, 200000, 5, &arena, &paths), 1);
    path_lines(paths, &arena, &lines);
    assert_int_equal(lines.count, 4);
    assert_string_equal(lines.items[0], "static App.Head");
    assert_string_equal(lines.items[1], "A (x100000, with the next 1)");
    assert_string_equal(lines.items[3], "A");

    DEFER(dominators_deinit) struct dominators tree = {0};
    dominators_compute(&graph, &tree);
    uint64_t retained[2];
    dominators_by_group(&tree, (uint32_t[]){0, 1}, 2, retained);
    assert_int_equal(retained[0], 200001 * 32);
    assert_int_equal(retained[1], 200000 * 32);
}

TEST(a_chain_that_never_repeats_keeps_its_ends)
{
    DEFER(graph_deinit) struct graph graph = {0};
    build_chain(&graph, 5000, never_thrice);
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(reach_deinit) struct reach reach = {0};
    reach_compute(&graph, &reach);
    struct path path;
    assert_true(path_find(&reach, 4999, &arena, &path));
    assert_int_equal(path.count, 48);
    assert_int_equal(path.steps[23].skipped, 5000 - 48);
    assert_int_equal(path.steps[47].object, 4999);
}

UNIT_TESTS(graph, cmocka_unit_test(dominators_agree_with_removing_each_object),
           cmocka_unit_test(edges_and_roots_find_their_objects),
           cmocka_unit_test(a_long_list_is_folded_and_retained_once),
           cmocka_unit_test(a_chain_that_never_repeats_keeps_its_ends));
