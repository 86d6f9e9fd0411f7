// Damaged scripts through every stage, for the sanitizers' sake. Nothing here enters the kernel.
#include "support/unit.h"

#include <string.h>

#include "base/buffer.h"
#include "support/d_run.h"

static const char sample[] =
    "#pragma D option strsize=32\n"
    "inline int N = 3 << 1; self string s; int a[string, int];\n"
    "BEGIN, END /!n++ || a[\"k\", N] / 2 > -1/ {\n"
    "  self->s = n ? probename : \"a\\x41\"; a[self->s, 'c'] -= (char)~n % 7; this->p = (int *)8;\n"
    "  @q[self->s, n] = quantize(-n, this->p - this->p + 2); @l = lquantize(n, 0, N, 2);\n"
    "  @m[execname, 1] = max(sizeof(n)); printf(\"%*d %-4.2s %S\\n\", N, n, self->s, \"\\t\");\n"
    "  printa(\"%s %x %@d %@u\", @q, @m); trunc(@q, -1); normalize(@l, n); clear(@m); trace(n); }\n"
    "rw-spin /pid == 1/ { @l = lquantize(args[1] ^^ arg2, 0, N, 2); exit(*this->p); }\n";

static struct error *run_script(const char *script, size_t size, FILE *stream)
{
    DEFER(d_program_deinit) struct d_program program;
    d_program_init(&program);
    TRY(d_parse(&program, "sample", script, size));
    TRY(d_check(&program));
    struct text text = text_on(stream);
    return run_without_kernel(&program, &text);
}

TEST(a_damaged_script_runs_or_is_refused_with_its_place)
{
    FILE *stream = fopen("/dev/null", "w");
    size_t size = strlen(sample), ran = 0;
    assert_ok(run_script(sample, size, stream));
    for (size_t at = 0; at < size; at++) {
        for (int damage = 0; damage < 3; damage++) { // cut short, a byte lost, a byte changed
            DEFER(buffer_deinit) struct buffer script = {0};
            buffer_append(&script, sample, at);
            if (damage == 2)
                buffer_putc(&script, "0@*,&n\"["[at % 8]);
            if (damage)
                buffer_puts(&script, sample + at + 1);
            struct error *err = run_script(buffer_text(&script), script.size, stream);
            ran += !err;
            if (err)
                assert_fails_with(err, strstr(err->message, "no probes") ? "" : ", column ");
        }
    }
    assert_true(ran > 100);
    fclose(stream);
}

UNIT_TESTS(d, cmocka_unit_test(a_damaged_script_runs_or_is_refused_with_its_place));
