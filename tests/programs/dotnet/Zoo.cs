// A known number of objects, held in every way that the runtime has. Prints "ready" and waits.
// Arguments: "churn" also allocates without end; "nodes N" adds a list of N more objects.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

namespace Zoo;

class Animal { public string Name; public int Legs = 4; }
class Lion : Animal { public double Weight = 190.5; public bool Hungry = true; public Cage Home; }
struct Cage { public long Number; public Key Lock; }
class Key { }
class Link { public Link Next; public object Load; }
class ChainEnd { }
class InDictionary { }
class OnStack { }
class OnRunningStack { public long Turns; }
class InThreadStatic { }
class InGenericStatic { }
class InGenericThreadStatic { }
class InStructStatic { }
class InHandle { }
class InGrid { }
class Dependent { }
class Weak { }
class Garbage { }
class Churn { public Churn Other; }
class Waiting { ~Waiting() { } }
struct Pair { public int Number; public object Value; }

static class Shelf<T>
{
    public static T Item;
    [ThreadStatic] public static T Mine;
}

static class Keeper
{
    public static readonly List<Lion> Lions = new();
    public static readonly Dictionary<int, InDictionary> ByNumber = new();
    public static readonly ConditionalWeakTable<Lion, Dependent> Notes = new();
    public static Link Chain, Nodes;
    public static Pair Boxed;
    public static InGrid[,] Grid;
    public static byte[] Large, Pinned;
    public static Waiting[] Finalizable;
    public static string[] Copies;
    public static Exception Caught;
    public static object Sink;
    public static int Visitors = 42;
    [ThreadStatic] public static InThreadStatic Local;
}

static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Fill(int nodes)
    {
        for (int i = 0; i < 1000; i++)
            Keeper.Lions.Add(new Lion { Name = "lion é " + i, Home = { Number = i, Lock = new Key() } });
        for (int i = 0; i < 300; i++)
            Keeper.ByNumber[i] = new InDictionary();
        Keeper.Notes.Add(Keeper.Lions[7], new Dependent());
        Keeper.Chain = new Link { Load = new ChainEnd() };
        for (int i = 1; i < 500; i++)
            Keeper.Chain = new Link { Next = Keeper.Chain };
        for (int i = 0; i < nodes; i++)
            Keeper.Nodes = new Link { Next = Keeper.Nodes };
        Keeper.Boxed = new Pair { Number = 1, Value = new InStructStatic() };
        Keeper.Grid = new InGrid[3, 4];
        Keeper.Grid[2, 3] = new InGrid();
        Keeper.Large = new byte[1234567];
        Keeper.Pinned = GC.AllocateArray<byte>(54321, pinned: true);
        Keeper.Finalizable = new Waiting[25];
        for (int i = 0; i < 25; i++)
            Keeper.Finalizable[i] = new Waiting();
        Keeper.Copies = new string[40];
        for (int i = 0; i < 40; i++)
            Keeper.Copies[i] = new string('é', 50);
        Keeper.Local = new InThreadStatic();
        Shelf<InGenericStatic>.Item = new InGenericStatic();
        Shelf<InGenericThreadStatic>.Mine = new InGenericThreadStatic();
        GCHandle.Alloc(new InHandle());
        GCHandle.Alloc(new byte[777], GCHandleType.Pinned);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Litter()
    {
        GCHandle.Alloc(new Weak(), GCHandleType.Weak);
        for (int i = 0; i < 77; i++)
            Keeper.Sink = new Garbage();
        Keeper.Sink = null;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Bite() => throw new InvalidOperationException("the lion bit");

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Feed()
    {
        try { Bite(); }
        catch (Exception inner) { throw new ApplicationException("feeding failed", inner); }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Hold(ManualResetEventSlim holding)
    {
        var mine = new OnStack();
        try { Feed(); }
        catch (Exception caught)
        {
            Keeper.Caught = caught;
            holding.Set();
            Thread.Sleep(Timeout.Infinite);
        }
        GC.KeepAlive(mine);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Allocate(ManualResetEventSlim running)
    {
        var mine = new OnRunningStack();
        Keeper.Sink = mine;
        Keeper.Sink = null;
        running.Set();
        for (;; mine.Turns++)
            Keeper.Sink = mine.Turns % 8 == 0 ? new byte[mine.Turns % 999] : new Churn { Other = new Churn() };
    }

    static void Start(Action<ManualResetEventSlim> body, string name)
    {
        var there = new ManualResetEventSlim();
        new Thread(() => body(there)) { Name = name, IsBackground = true }.Start();
        there.Wait();
    }

    static void Main(string[] args)
    {
        int at = Array.IndexOf(args, "nodes");
        Fill(at < 0 ? 0 : int.Parse(args[at + 1]));
        Start(Hold, "holder");
        GC.Collect();
        GC.WaitForPendingFinalizers();
        Litter();
        if (Array.IndexOf(args, "churn") >= 0)
            Start(Allocate, "churner");
        Console.WriteLine("ready");
        while (Console.ReadLine() is string line)
        {
            GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
            Console.WriteLine(line);
        }
    }
}
