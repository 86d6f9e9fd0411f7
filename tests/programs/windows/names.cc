// C++ names of many kinds, for comparing with another demangler.

namespace store
{
template <class T, int N> struct Table {
    Table()
    {
    }
    ~Table()
    {
    }
    T get(int) const
    {
        return T();
    }
    template <class U> void put(U, U *, T)
    {
    }
    bool operator==(const Table &) const
    {
        return true;
    }
    int operator[](unsigned)
    {
        return 0;
    }
    int operator|(int)
    {
        return 0;
    }
    operator long()
    {
        return 0;
    }
};
struct Key {
    struct Part {
        static void split(const char *, ...)
        {
        }
    };
    void operator()()
    {
    }
};
enum class Mode {
    fast
};
template <class... T> void all(T...)
{
}
} // namespace store

using namespace store;
template struct store::Table<int, 8>;
template struct store::Table<Key *, -3>;
template struct store::Table<Table<unsigned char, 1>, 100>;
template void Table<int, 8>::put(Key, Key *, int);
template void store::all(Mode, const wchar_t *, Key, Key, bool);
template void store::all();

extern "C" int __stdcall standard_call(int, int)
{
    return 0;
}
extern "C" int __fastcall fast_call(int)
{
    return 0;
}
extern "C" int start()
{
    Key()();
    Key::Part::split("");
    return 0;
}
