// The DAC's binary interface, as .NET's sospriv.idl, xclrdata.idl and dacprivate.h define it:
// interface ids, the numbers of the methods that we call, and the structures that they fill.
#pragma once

#include <string.h>

#include "base/common.h"

#define E_NOTIMPL 0x80004001U
#define E_NOINTERFACE 0x80004002U
#define E_FAIL 0x80004005U

struct guid {
    uint32_t a;
    uint16_t b, c;
    uint8_t d[8];
};

// The last group is in the order in which it is written.
#define GUID(a, b, c, d)                                                                           \
    {                                                                                              \
        a, b, c,                                                                                   \
        {                                                                                          \
            (d) >> 56, (d) >> 48 & 255, (d) >> 40 & 255, (d) >> 32 & 255, (d) >> 24 & 255,         \
                (d) >> 16 & 255, (d) >> 8 & 255, (d)&255                                           \
        }                                                                                          \
    }

static const struct guid iid_data_target = GUID(0x3e11ccee, 0xd08b, 0x43e5, 0xaf0132717a64da03);
static const struct guid iid_process = GUID(0x5c552ab6, 0xfc09, 0x4cb3, 0x8e3622fa03c798b7);
static const struct guid iid_sos = GUID(0x436f00f2, 0xb42a, 0x4b9f, 0x870ce73db66ae930);
static const struct guid iid_sos6 = GUID(0x11206399, 0x4b66, 0x4edb, 0x98ea85654e59ad45);
static const struct guid iid_sos8 = GUID(0xc12f35a9, 0xe55c, 0x4520, 0xa894b3dc5165dfce);
static const struct guid iid_sos12 = GUID(0x1b93bacc, 0x8ca4, 0x432d, 0x943a3e6e7ec0b0a3);
static const struct guid iid_sos14 = GUID(0x9aa22aca, 0x6dc6, 0x4a0c, 0xb4e070d2416b9837);
static const struct guid iid_metadata = GUID(0x7dac8207, 0xd3ae, 0x4c75, 0x9b6792801a497d44);

enum dac_method {
    COM_QUERY = 0,
    COM_RELEASE = 2,

    PROCESS_FLUSH = 3,
    PROCESS_TASK_BY_OS_ID = 7,
    PROCESS_BEGIN_METHODS_AT = 27,
    PROCESS_NEXT_METHOD_AT = 28,
    PROCESS_END_METHODS_AT = 29,
    INSTANCE_IL_OFFSETS = 12,
    TASK_CREATE_WALK = 11,
    WALK_CONTEXT = 3,
    WALK_NEXT = 5,
    WALK_REQUEST = 9,
    ENUM_NEXT = 6,
    ENUM_ERRORS = 7,
    METADATA_TYPE = 12,
    METADATA_FIELD = 57,

    SOS_THREAD_STORE = 3,
    SOS_DOMAIN_LIST = 5,
    SOS_DOMAIN = 6,
    SOS_ASSEMBLY_LIST = 9,
    SOS_MODULE_OBJECT = 12,
    SOS_MODULE = 13,
    SOS_MODULE_MAP = 14,
    SOS_ASSEMBLY_MODULES = 15,
    SOS_THREAD = 17,
    SOS_THREAD_BY_ID = 18,
    SOS_METHOD = 20,
    SOS_METHOD_AT = 21,
    SOS_METHOD_NAME = 22,
    SOS_METHOD_OF_FRAME = 23,
    SOS_TYPE_NAME = 36,
    SOS_TYPE = 37,
    SOS_TYPE_FIELDS = 39,
    SOS_FIELD = 42,
    SOS_FRAME_NAME = 43,
    SOS_FILE_NAME = 45,
    SOS_GC = 46,
    SOS_SERVER_HEAPS = 47,
    SOS_SERVER_HEAP = 48,
    SOS_WORKSTATION_HEAP = 49,
    SOS_SEGMENT = 50,
    SOS_MODULE_STATICS = 57,
    SOS_THREAD_STATICS = 58,
    SOS_SYNC_BLOCK = 59,
    SOS_HANDLES = 61,
    SOS_LOADER_HEAP = 67,
    SOS_GLOBALS = 70,
    SOS_STACK_REFERENCES = 79,

    SOS6_COLLECTIBLE = 3,
    SOS8_GENERATIONS = 4,
    SOS8_FINALIZATION = 5,
    SOS8_SERVER_GENERATIONS = 6,
    SOS8_SERVER_FINALIZATION = 7,
    SOS12_ALLOCATION_CONTEXT = 3,
    SOS14_STATICS = 3,
    SOS14_THREAD_STATICS = 4,
};

struct dacp_thread_store {
    int32_t count, unstarted, background, pending, dead;
    uint64_t first, finalizer, collector;
    uint32_t host;
};

struct dacp_thread {
    uint32_t managed_id, os_id, state, cooperative;
    uint64_t allocation_next, allocation_limit, context, domain, frame;
    uint32_t lock_count;
    uint64_t nested_exception, teb, fiber, thrown_handle, next;
};

struct dacp_domain {
    uint64_t address, security, low_frequency_heap, high_frequency_heap, stub_heap, block, modules;
    int32_t id, assembly_count, failed_count, stage;
};

struct dacp_module {
    uint64_t address, file, image, metadata, metadata_size, assembly;
    uint32_t is_reflection, is_file;
    uint64_t class_index, id;
    uint32_t flags;
    uint64_t maps[7], allocator, thunks, index;
};

struct dacp_module_statics {
    uint64_t owner, id, class_data, dynamic_classes, references, values;
};

struct dacp_globals {
    uint64_t object_array, string, object, exception, free;
};

struct dacp_type {
    uint32_t is_free;
    uint64_t module, class, parent;
    uint16_t interfaces, methods, slots, virtuals;
    uint32_t base_size, component_size, token, attributes, is_shared, is_dynamic, has_references;
};

struct dacp_collectible {
    uint64_t allocator_handle;
    uint32_t is_collectible;
};

struct dacp_type_fields {
    uint16_t instance_count; // with those inherited
    uint16_t static_count;   // with the thread statics
    uint16_t thread_static_count;
    uint64_t first;
    uint16_t unused[2];
};

struct dacp_field {
    uint32_t element, signature_element;
    uint64_t type, type_module;
    uint32_t type_token, token;
    uint64_t owner;
    uint32_t offset, is_thread_static, is_context_static, is_static;
    uint64_t next;
};

struct dacp_method {
    uint32_t has_code, is_dynamic;
    uint16_t slot;
    uint64_t code, code_slot, method, type, module;
    uint32_t token;
    uint64_t rest[15];
};

struct dacp_gc {
    uint32_t is_server, is_valid, heap_count, oldest_generation;
};

struct dacp_generation {
    uint64_t first_segment, start, allocation_next, allocation_limit;
};

struct dacp_heap {
    uint64_t address, allocated, background[7];
    struct dacp_generation generations[4];
    uint64_t ephemeral_segment, finalization[7], lowest, highest, cards;
};

struct dacp_segment {
    uint64_t address, allocated, committed, reserved, used, start, next, heap, end, flags, swept;
};

struct dacp_handle {
    uint64_t domain, address, secondary;
    uint32_t kind, is_strong, reference_count, unused[2];
};

enum {
    STACK_SOURCE_CODE // the source is a pc, not one of the runtime's records
};

struct dacp_stack_reference {
    uint32_t has_register;
    int32_t register_number, offset;
    uint64_t address, object;
    uint32_t flags, source_kind;
    uint64_t source, sp;
};

struct dacp_sync_block {
    uint64_t object;
    uint32_t is_free;
    uint64_t address;
    uint32_t com_flags, held, recursion;
    uint64_t owner;
    uint32_t sleepers;
    uint64_t domain;
    uint32_t total;
};
