// Crashes in the C++ library's containers. usage: containers KIND
// The line that is to blame for each kind is marked "culprit: KIND".
#include <map>
#include <memory>
#include <string>
#include <vector>

// NOLINTBEGIN(clang-analyzer-*,bugprone-*,cert-*,performance-*): every mistake here is meant

#define KEEP __attribute__((noinline))
#define USE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

static volatile long one = 1, sink;
static volatile size_t wanted;
static const char *volatile name = "x";

KEEP static void empty_back()
{
    auto *numbers = new std::vector<long>; // culprit: empty_back
    USE(numbers);
    sink = numbers->back();
}

KEEP static void out_of_range()
{
    std::vector<long> numbers(3 + one);
    wanted = 10; // culprit: out_of_range
    sink = numbers.at(wanted);
}

KEEP static void too_long()
{
    wanted = (size_t)-2; // culprit: too_long
    std::vector<long> numbers(wanted);
    USE(numbers.data());
}

KEEP static void too_large()
{
    wanted = (size_t)1 << 60; // culprit: too_large
    USE(new char[wanted]);
}

KEEP static void null_string()
{
    name = nullptr; // culprit: null_string
    std::string text(name);
    USE(text.data());
}

KEEP static void regrown()
{
    std::vector<const char *> names(1, "x");
    const char *const &first = names[0];
    names.resize(100 * one); // culprit: regrown
    USE(&first);
    sink = *first;
}

struct listener {
    virtual ~listener() = default;
    virtual void hear()
    {
        sink = 1;
    }
};

KEEP static void gone_listener()
{
    auto owner = std::make_unique<listener>();
    listener *volatile subscribed = owner.get();
    owner.reset(); // culprit: gone_listener
    subscribed->hear();
}

struct shape {
    KEEP shape()
    {
        shape *volatile self = this;
        self->draw();
    }
    virtual void draw() = 0;
};

KEEP static void half_built()
{
    struct : shape {
        void draw() override
        {
        }
    } dot;
}

KEEP static void reused()
{
    auto *volatile names = new const char *[4] { name };
    delete[] names; // culprit: reused
    std::string text(31 * one, 'x');
    USE(text.data());
    sink = *names[0];
}

KEEP static void in_lambda()
{
    name = nullptr;
    [] { sink = *name; }();
}

// NOLINTEND(clang-analyzer-*,bugprone-*,cert-*,performance-*)

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> kinds = {
        {"empty_back", empty_back},       {"out_of_range", out_of_range},
        {"too_long", too_long},           {"too_large", too_large},
        {"null_string", null_string},     {"regrown", regrown},
        {"gone_listener", gone_listener}, {"half_built", half_built},
        {"in_lambda", in_lambda},         {"reused", reused},
    };
    if (argc == 2)
        kinds.find(argv[1])->second();
    return 2;
}
