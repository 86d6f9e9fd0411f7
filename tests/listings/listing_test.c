#include "support/unit.h"

#include <glob.h>
#include <string.h>

#include "base/file.h"
#include "format/listing/listing.h"
#include "format/listing/names.h"
#include "symbols/demangle.h"

TEST(names_lose_everything_but_their_qualifiers)
{
    static const char *const cases[][2] = {
        {"pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"},
        {"rebuild.constprop.0.isra.0", "rebuild"},
        {"Pool::take(int, char**) const [clone .cold]", "Pool::take"},
        {"std::pair<int, int> const& first<int>(int)", "first<int>"},
        {"void (anonymous namespace)::run<int>()", "(anonymous namespace)::run<int>"},
        {"Log::operator<<(int)", "Log::operator<<"},
        {"Log::operator bool() const", "Log::operator bool"},
        {"operator new[](unsigned long)", "operator new[]"},
        {"A::f() const::{lambda()#1}::operator()() const",
         "A::f() const::{lambda()#1}::operator()"},
        {"name[abi:cxx11](int)", "name"},
        {"<T as core::ops::Fn<()>>::call::h0123456789abcdef", "<T as core::ops::Fn<()>>::call"},
        {"net/http.(*conn).serve", "net/http.(*conn).serve"},
        {"-[Canvas draw:in:]", "-[Canvas draw:in:]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        DEFER(arena_deinit) struct arena arena = {0};
        struct span name = name_bare(span_of(cases[i][0]));
        assert_string_equal(arena_strndup(&arena, name.start, span_size(name)), cases[i][1]);
    }
}

static size_t count_threads(const char *text, size_t size)
{
    DEFER(arena_deinit) struct arena arena = {0};
    DEFER(listing_deinit) struct listing listing = {0};
    listing_parse(text, size, demangle, &arena, &listing);
    vec_each (thread, &listing.threads)
        assert_true(thread->wait.owner == NO_THREAD || thread->wait.owner < listing.threads.count);
    return listing.threads.count;
}

TEST(a_listing_may_be_cut_anywhere)
{
    SCOPED(free) char *pattern = xasprintf("%s/tests/listings/samples/*", getenv("HINDCAST_ROOT"));
    glob_t files;
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        DEFER(buffer_deinit) struct buffer text = {0};
        assert_ok(file_read(files.gl_pathv[i], &text));
        size_t whole = count_threads(text.data, text.size);
        assert_true(whole >= 2);
        for (size_t cut = 0; cut < text.size; cut += 7) {
            assert_in_range(count_threads(text.data, cut), 0, whole);
            assert_in_range(count_threads(text.data + cut, text.size - cut), 0, whole);
        }
    }
    globfree(&files);
}

UNIT_TESTS(listing, cmocka_unit_test(names_lose_everything_but_their_qualifiers),
           cmocka_unit_test(a_listing_may_be_cut_anywhere));
