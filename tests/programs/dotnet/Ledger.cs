// The program in the stored snapshot of tests/compat.
using System;
using System.Collections.Generic;

namespace Books;

class Entry { public byte[] Receipt = new byte[1000]; }

static class Ledger
{
    static readonly List<Entry> Entries = new();

    static void Main()
    {
        for (int i = 0; i < 250; i++)
            Entries.Add(new Entry());
        Console.WriteLine("ready");
        Console.ReadLine();
    }
}
