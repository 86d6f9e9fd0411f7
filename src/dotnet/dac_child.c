// The process that holds the DAC: this program, started again under another name.
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/strings.h"
#include "dotnet/dac_confine.h"
#include "dotnet/dac_layout.h"
#include "dotnet/dac_wire.h"

struct block {
    uint32_t size; // that could be read, from its start
    uint8_t bytes[DAC_BLOCK];
};

// The DAC's callbacks carry no context of ours.
static struct {
    void *library;
    uint64_t runtime_base, last_word;
    uint32_t machine;
    struct map blocks;
    uint8_t data[DAC_DATA_LIMIT];
    size_t data_size;
} child;

static void send_message(struct dac_message message, const void *data)
{
    static struct buffer packet;
    buffer_truncate(&packet, 0);
    buffer_append(&packet, &message, sizeof message);
    buffer_append(&packet, data, message.size);
    if (!fd_write_all(DAC_SOCKET_FD, packet.data, packet.size))
        _exit(0);
}

static void receive(void *out, size_t size)
{
    if (!fd_read_all(DAC_SOCKET_FD, out, size))
        _exit(0);
}

static _Noreturn void fail(const char *reason)
{
    send_message((struct dac_message){DAC_MESSAGE_FAILED, .size = (uint32_t)strlen(reason)},
                 reason);
    _exit(1);
}

static uint32_t ask(enum dac_message_kind kind, uint64_t value, void *out, uint32_t wanted)
{
    uint32_t size;
    send_message((struct dac_message){kind, .value = value, .wanted = wanted}, "");
    receive(&size, sizeof size);
    receive(out, size);
    return size;
}

static uint32_t read_within_block(uint64_t address, uint8_t *out, uint32_t size)
{
    uint32_t skip = address % DAC_BLOCK;
    struct block *block = map_get(&child.blocks, address - skip);
    if (!block) {
        block = map_slot(&child.blocks, address - skip)->pointer = xmalloc(sizeof *block);
        block->size = ask(DAC_MESSAGE_MEMORY, address - skip, block->bytes, DAC_BLOCK);
    }
    size = MIN(size, DAC_BLOCK - skip);
    if (skip + size > block->size)
        return ask(DAC_MESSAGE_MEMORY, address, out, size); // it may lie past a gap
    memcpy(out, block->bytes + skip, size);
    return size;
}

static void forget_memory(void)
{
    map_each (entry, &child.blocks)
        free(entry->value.pointer);
    map_deinit(&child.blocks);
    child.blocks = (struct map){0};
}

// ICLRDataTarget, through which the DAC sees the process.

static uint32_t target_query(void *self, const struct guid *id, void **out)
{
    *out = memcmp(id, &iid_data_target, sizeof *id) ? NULL : self;
    return *out ? 0 : E_NOINTERFACE;
}

static uint32_t target_count_reference(void)
{
    return 1;
}

static uint32_t target_refuse(void)
{
    return E_NOTIMPL;
}

static uint32_t target_machine(void *self, uint32_t *out)
{
    (void)self;
    *out = child.machine;
    return 0;
}

static uint32_t target_pointer_size(void *self, uint32_t *out)
{
    (void)self;
    *out = sizeof(uint64_t);
    return 0;
}

static uint32_t target_image_base(void *self, const uint16_t *name, uint64_t *out)
{
    (void)self, (void)name;
    *out = child.runtime_base;
    return 0;
}

static uint32_t target_memory(void *self, uint64_t address, uint8_t *out, uint32_t size,
                              uint32_t *got)
{
    (void)self;
    if (size == sizeof(uint32_t))
        child.last_word = address;
    uint32_t done = 0;
    for (uint32_t step = 1; step && done < size; done += step)
        step = read_within_block(address + done, out + done, size - done);
    if (got)
        *got = done;
    return done || !size ? 0 : E_FAIL;
}

static uint32_t target_context(void *self, uint32_t thread, uint32_t flags, uint32_t size,
                               uint8_t *out)
{
    (void)self, (void)flags;
    memset(out, 0, size);
    return ask(DAC_MESSAGE_CONTEXT, thread, out, MIN(size, DAC_CONTEXT_LIMIT)) ? 0 : E_FAIL;
}

typedef void (*any_method)(void);

static const any_method target_methods[] = {
    (any_method)target_query,           (any_method)target_count_reference,
    (any_method)target_count_reference, (any_method)target_machine,
    (any_method)target_pointer_size,    (any_method)target_image_base,
    (any_method)target_memory,          (any_method)target_refuse,
    (any_method)target_refuse,          (any_method)target_refuse,
    (any_method)target_refuse,          (any_method)target_context,
    (any_method)target_refuse,          (any_method)target_refuse,
};

static any_method find_function(const char *name)
{
    any_method function = (any_method)dlsym(child.library, name);
    if (!function)
        fail(xasprintf("it has no function %s", name));
    return function;
}

static uint32_t create(const struct dac_order *order)
{
    static const any_method *data_target = target_methods;
    child.runtime_base = order->values[0];
    child.machine = (uint32_t)order->values[1];
    uint32_t (*create_instance)(const struct guid *, void *, void *) =
        (uint32_t(*)(const struct guid *, void *, void *))find_function("CLRDataCreateInstance");
    return create_instance(&iid_process, &data_target, child.data);
}

static void collect(uint64_t first, uint64_t second)
{
    const uint64_t pair[] = {first, second};
    if (child.data_size + sizeof pair <= sizeof child.data) {
        memcpy(child.data + child.data_size, pair, sizeof pair);
        child.data_size += sizeof pair;
    }
}

// Every parameter is an integer or a pointer, and a method ignores those that it does not have.
static uint32_t call(const struct dac_order *order)
{
    typedef uint32_t (*method)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                               uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
    uint64_t a[DAC_ARGUMENT_LIMIT];
    for (size_t i = 0; i < DAC_ARGUMENT_LIMIT; i++)
        a[i] = order->kinds[i] == DAC_COLLECTOR ? (uintptr_t)collect
               : order->kinds[i] == DAC_POINTER ? (uintptr_t)(child.data + order->values[i])
                                                : order->values[i];
    const method *methods = *(const method **)(uintptr_t)order->object;
    return methods[order->slot](order->object, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8],
                                a[9], a[10]);
}

static void load_library(void)
{
    // What a DAC links with must come from this machine, while files can still be opened.
    static const char *const needed[] = {"libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0",
                                         "librt.so.1",     "libdl.so.2",    "libm.so.6"};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        dlopen(needed[i], RTLD_NOW);
    struct error *err = dac_confine();
    if (err)
        fail(err->message);
    child.library = dlopen(DAC_LIBRARY_PATH, RTLD_NOW);
    if (!child.library)
        fail(dlerror());
    int (*start)(void *, uint32_t, void *) =
        (int (*)(void *, uint32_t, void *))find_function("DllMain");
    if (!start(child.library, 1, NULL))
        fail("it failed to initialise");
}

static _Noreturn void serve(void)
{
    closefrom(DAC_LIBRARY_FD + 1);
    load_library();
    for (;;) {
        struct dac_order order;
        receive(&order, sizeof order);
        memset(child.data, 0, order.data_size);
        receive(child.data, order.input_size);
        child.data_size = order.data_size;
        child.last_word = 0;
        uint32_t result = 0;
        if (order.kind == DAC_ORDER_FORGET)
            forget_memory();
        else
            result = order.kind == DAC_ORDER_CREATE ? create(&order) : call(&order);
        while (child.data_size && !child.data[child.data_size - 1])
            child.data_size--;
        send_message((struct dac_message){DAC_MESSAGE_DONE, (uint32_t)child.data_size, result,
                                          .last_word = child.last_word},
                     child.data);
    }
}

// Before main(), so that any program that links this part can play the child.
__attribute__((constructor)) static void serve_if_asked(int argc, char **argv)
{
    if (argc == 1 && string_equal(argv[0], DAC_PROCESS_NAME))
        serve();
}
