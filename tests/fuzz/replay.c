// usage: fuzz NAME MUTATIONS FILE...
// Runs a target on each file, and on that many damaged copies of it, which are the same each time.
// The input in hand is kept as ./last-input.
#include "base/strings.h"
#include "fuzz/fuzz.h"

static uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (*state >> 33) % limit;
}

static void damage(struct buffer *input, uint64_t *state)
{
    static const uint64_t extremes[] = {0, 1, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    size_t at = random_below(state, input->size), from = random_below(state, input->size);
    size_t length = 1 + random_below(state, 32);
    length = MIN(length, input->size - MAX(at, from));
    switch (random_below(state, 5)) {
    case 0:
        buffer_truncate(input, at + 1);
        break;
    case 1:
        input->data[at] = (char)(input->data[at] ^ 1 << random_below(state, 8));
        break;
    case 2:
        memcpy(input->data + ALIGN_DOWN(at, 4), &extremes[random_below(state, COUNT_OF(extremes))],
               MIN(length, 8));
        break;
    case 3:
        memmove(input->data + at, input->data + from, length);
        break;
    default:
        memmove(input->data + at, input->data + at + length, input->size - at - length);
        buffer_truncate(input, MAX(input->size - length, 1));
    }
}

static void try_input(const struct fuzz_target *target, const struct buffer *input)
{
    FILE *kept = fopen("last-input", "w");
    ASSERT(kept && fwrite(buffer_text(input), 1, input->size, kept) == input->size);
    fclose(kept);
    // Of the exact size, for the sanitizer.
    SCOPED(free) uint8_t *copy = memcpy(xmalloc(input->size), buffer_text(input), input->size);
    fuzz_run(target, copy, input->size);
}

static void try_file(const struct fuzz_target *target, const char *path, uint64_t mutations)
{
    DEFER(buffer_deinit) struct buffer original = {0};
    fuzz_read(path, &original);
    try_input(target, &original);
    uint64_t state = original.size;
    for (uint64_t i = 0; i < mutations && original.size; i++) {
        DEFER(buffer_deinit) struct buffer input = {0};
        buffer_append(&input, original.data, original.size);
        for (uint64_t left = 1 + i % 4; left; left--)
            damage(&input, &state);
        try_input(target, &input);
    }
}

int main(int argc, char **argv)
{
    uint64_t mutations;
    if (argc < 4 || !string_to_u64(argv[2], &mutations)) {
        fprintf(stderr, "usage: fuzz NAME MUTATIONS FILE...\n");
        return 2;
    }
    for (int i = 3; i < argc; i++)
        try_file(fuzz_find(argv[1]), argv[i], mutations);
    return 0;
}
