// usage: fuzz --target=NAME [--seconds=N] [LIBFUZZER_OPTION...] [FOLDER or FILE...]
#include <signal.h>
#include <time.h>

#include "base/strings.h"
#include "fuzz/fuzz.h"

static const struct fuzz_target *target;
static uint64_t seconds = UINT64_MAX; // of processor time; libFuzzer's own limit goes by the clock

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *name = NULL;
    for (int i = 1; i < *argc; i++) {
        const char *argument = (*argv)[i];
        if (string_starts(argument, "--target="))
            name = strchr(argument, '=') + 1;
        if (string_starts(argument, "--seconds="))
            ASSERT(string_to_u64(strchr(argument, '=') + 1, &seconds));
    }
    target = fuzz_find(name);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(target, data, size);
    if ((uint64_t)(clock() / CLOCKS_PER_SEC) >= seconds) {
        seconds = UINT64_MAX;
        raise(SIGUSR1); // libFuzzer then ends in order
    }
    return 0;
}
