#include "record/page_table.h"

#include "runtime/abi.h"

enum {
    BLOCK_PAGES = 64,
    BLOCK_SIZE = BLOCK_PAGES * GUEST_PAGE,
};

void page_table_deinit(struct page_table *table)
{
    map_each (block, &table->blocks)
        free(block->value.pointer);
    map_deinit(&table->blocks);
}

uint64_t page_table_get(const struct page_table *table, uint64_t address)
{
    const uint64_t *values = map_get(&table->blocks, address / BLOCK_SIZE);
    return values ? values[address % BLOCK_SIZE / GUEST_PAGE] : 0;
}

void page_table_set(struct page_table *table, uint64_t address, uint64_t value)
{
    union map_value *block = map_slot(&table->blocks, address / BLOCK_SIZE);
    if (!block->pointer)
        block->pointer = xcalloc(BLOCK_PAGES, sizeof value);
    uint64_t *values = block->pointer;
    values[address % BLOCK_SIZE / GUEST_PAGE] = value;
}

static int by_key(const void *a, const void *b)
{
    return COMPARE(((const struct map_entry *)a)->key, ((const struct map_entry *)b)->key);
}

void page_table_list(const struct page_table *table, page_entry_vec *out)
{
    DEFER(vec_deinit) VEC(struct map_entry) blocks = {0};
    map_each (block, &table->blocks)
        vec_push(&blocks, *block);
    vec_sort(&blocks, by_key);
    vec_each (block, &blocks) {
        const uint64_t *values = block->value.pointer;
        for (uint64_t i = 0; i < BLOCK_PAGES; i++)
            if (values[i])
                vec_push(out,
                         (struct page_entry){block->key * BLOCK_SIZE + i * GUEST_PAGE, values[i]});
    }
}
