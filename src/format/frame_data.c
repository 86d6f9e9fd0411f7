#include "format/frame_data.h"

#include "format/ordered.h"

enum {
    NESTING_REACH = 64, // a function has a record for each step of its prologue
};

void frame_data_sort(frame_data_vec *table)
{
    vec_sort(table, ordered_compare);
}

const struct frame_data *frame_data_find(const frame_data_vec *table, uint32_t rva)
{
    const struct frame_data *plain = NULL;
    size_t end = ORDERED_UP_TO(table, rva);
    for (size_t i = end; i-- > 0 && end - i <= NESTING_REACH;) {
        const struct frame_data *data = &table->items[i];
        if (rva - data->rva >= data->size)
            continue;
        if (data->program)
            return data;
        if (!plain)
            plain = data;
    }
    return plain;
}
