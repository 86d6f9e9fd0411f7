// Does known things on request, one line of standard input at a time, and answers "done".
using System;
using System.Collections.Generic;
using System.IO;
using System.Runtime;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Observed;

sealed class Kept
{
    public Kept Next;
    public long Value;
}

sealed class Attached { }

sealed class Weakly { }

sealed class Scrap
{
    public long A, B, C, D, E, F;
}

static class Program
{
    static Kept s_chain;
    static WeakReference s_weak;
    static object s_sink;
    static readonly ConditionalWeakTable<Kept, Attached> s_attached = new();
    static readonly List<object> s_held = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Keep(int count)
    {
        for (int i = 0; i < count; i++)
            s_chain = new Kept { Next = s_chain, Value = i };
        s_attached.Add(s_chain, new Attached());
        s_weak = new WeakReference(new Weakly());
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void MakeScrap(int count)
    {
        for (int i = 0; i < count; i++)
            s_sink = new Scrap { A = i };
        s_sink = null;
    }

    static void Obey(string verb, int count)
    {
        switch (verb)
        {
            case "keep":
                Keep(count);
                break;
            case "scrap":
                MakeScrap(count);
                break;
            case "collect":
                for (int i = 0; i < count; i++)
                    GC.Collect();
                break;
            case "large":
                s_held.Add(new byte[count]);
                break;
            case "pinned":
                s_held.Add(GC.AllocateArray<byte>(count, pinned: true));
                break;
            case "open":
                for (int i = 0; i < count; i++)
                    s_held.Add(File.OpenHandle("/dev/null"));
                break;
            case "drop":
                s_held.Clear();
                break;
            case "threads":
                for (int i = 0; i < count; i++)
                    new Thread(() => Thread.Sleep(-1)) { IsBackground = true }.Start();
                break;
        }
    }

    static void Main()
    {
        Console.WriteLine($"ready {Environment.Version} server={GCSettings.IsServerGC}");
        while (Console.ReadLine()?.Split(' ') is [var verb, var count])
        {
            Obey(verb, int.Parse(count));
            Console.WriteLine($"done {GC.CollectionCount(0)} {GC.CollectionCount(2)}");
        }
    }
}
