// What passes between Hindcast and the confined process that holds the DAC. That process knows
// nothing of the DAC's interfaces: it calls the method that it is told to, and asks us for memory.
#pragma once

#include "base/common.h"

#define DAC_PROCESS_NAME "hindcast-dac"

enum {
    DAC_SOCKET_FD = 3,
    DAC_LIBRARY_FD = 4,
    DAC_ARGUMENT_LIMIT = 11,
    DAC_DATA_LIMIT = 4 << 20, // of what one call takes and gives
    DAC_BLOCK = 16 * 1024,    // memory is fetched in aligned blocks
    DAC_CONTEXT_LIMIT = 1232, // Windows's CONTEXT
};

enum dac_argument_kind {
    DAC_PLAIN,
    DAC_POINTER,   // the value is an offset into the call's data
    DAC_COLLECTOR, // a callback, which appends its first two arguments to the answer
};

enum dac_order_kind {
    DAC_ORDER_CREATE, // arguments: the runtime's base and the PE machine type
    DAC_ORDER_CALL,
    DAC_ORDER_FORGET, // the memory fetched so far
};

// Followed by `input_size` bytes, with which the otherwise zero data begin.
struct dac_order {
    uint32_t kind, slot;
    uint32_t input_size, data_size;
    uint64_t object;
    uint64_t values[DAC_ARGUMENT_LIMIT];
    uint8_t kinds[DAC_ARGUMENT_LIMIT];
};

enum dac_message_kind {
    DAC_MESSAGE_DONE,    // `value` is the HRESULT; the data follow, without their last zeroes
    DAC_MESSAGE_FAILED,  // the reason follows
    DAC_MESSAGE_MEMORY,  // wants up to `wanted` bytes at `value`
    DAC_MESSAGE_CONTEXT, // wants the registers of thread `value`
};

// The answer to a want is a uint32_t size and as many bytes.
struct dac_message {
    uint32_t kind, size;
    uint64_t value, wanted;
    uint64_t last_word; // where the call last read exactly four bytes
};
