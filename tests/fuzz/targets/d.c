// D scripts through every stage. BEGIN and END run in our interpreter; nothing enters the kernel.
#include <bpf/btf.h>

#include "fuzz/fuzz.h"
#include "support/d_run.h"

// A few types with each kind of member, in place of this machine's.
static struct btf *model_types(void)
{
    struct btf *btf = btf__new_empty();
    int number = btf__add_int(btf, "int", 4, BTF_INT_SIGNED);
    int name = btf__add_array(btf, number, btf__add_int(btf, "char", 1, BTF_INT_CHAR), 16);
    int counter = btf__add_union(btf, NULL, 4);
    btf__add_field(btf, "counter", number, 0, 0);
    int atomic = btf__add_typedef(btf, "atomic_t", counter);
    int task = btf__add_struct(btf, "task_struct", 40);
    btf__add_field(btf, "parent", task + 1, 0, 0);
    btf__add_field(btf, "comm", name, 64, 0);
    btf__add_field(btf, "pid", number, 192, 0);
    btf__add_field(btf, "flag", number, 227, 2);
    btf__add_field(btf, "usage", atomic, 256, 0);
    btf__add_field(btf, NULL, counter, 288, 0);
    btf__add_ptr(btf, task);
    btf__add_enum(btf, "state", 4);
    btf__add_enum_value(btf, "READY", 1);
    return btf;
}

FUZZ_TARGET(d)
{
    DEFER(d_program_deinit) struct d_program program;
    d_program_init(&program);
    program.types.btf = model_types();
    if (fuzz_ok(d_parse(&program, "input", data, size)) && fuzz_ok(d_check(&program)))
        fuzz_ok(run_without_kernel(&program, fuzz_text()));
}
