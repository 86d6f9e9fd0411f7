// Tables that the linker assembles. A command, a kind of target or a symbol reader is one file
// that registers itself, so a lower layer can call it without including it, and a part that is
// left out of the build leaves no gap. The order of entries is unspecified.
#pragma once

// In the header that defines the entry's type.
#define DECLARE_REGISTRY(name, type)                                                               \
    extern const __typeof__(type) *const __start_##name[] __attribute__((weak));                   \
    extern const __typeof__(type) *const __stop_##name[] __attribute__((weak))

// At file scope, for a constant of that type.
#define REGISTER(name, entry)                                                                      \
    static __typeof__(__start_##name[0]) name##_##entry __attribute__((used, section(#name))) =    \
        &(entry)

// `entry` points to each registered constant in turn.
#define registry_each(entry, name)                                                                 \
    for (const __typeof__(*__start_##name[0]) *const *entry##_slot = __start_##name, *(entry);     \
         entry##_slot < (__typeof__(entry##_slot))__stop_##name && ((entry) = *entry##_slot, 1);   \
         entry##_slot++)
