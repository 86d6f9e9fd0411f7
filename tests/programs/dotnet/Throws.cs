// Throws in every way, prints what the runtime itself saw, and then ends as its argument says.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace Shop;

class Order
{
    public int Number;
}

class OutOfStock(string message, Exception inner = null) : Exception(message, inner);

static class Throws
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;
    static readonly List<Order> Orders = new();
    static readonly List<string> Seen = new();
    static Order nobody;
    static int zero;

    [MethodImpl(Kept)]
    static void Reserve(int count)
    {
        while (Orders.Count < count)
            Orders.Add(new Order { Number = Orders.Count });
        throw new OutOfStock($"only {count} left, café");
    }

    [MethodImpl(Kept)]
    static int Dereference() => nobody.Number;

    [MethodImpl(Kept)]
    static int Divide() => Orders.Count / zero;

    [MethodImpl(Kept)]
    static object Cast() => (string)(object)Orders;

    [MethodImpl(Kept)]
    static void Rethrow()
    {
        try { Reserve(20); }
        catch (OutOfStock) { throw; }
    }

    [MethodImpl(Kept)]
    static void Wrap()
    {
        try { Dereference(); }
        catch (Exception inner) { throw new OutOfStock("no such order", inner); }
    }

    static async Task Later()
    {
        await Task.Yield();
        Reserve(30);
    }

    static void Try(Action action)
    {
        try { action(); }
        catch (Exception) { }
    }

    static void Round()
    {
        Try(() => Reserve(10));
        Try(() => Dereference());
        Try(() => Divide());
        GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        Try(() => Cast());
        Try(Rethrow);
        Try(Wrap);
        Try(() => typeof(Throws).GetMethod("Fail").Invoke(null, null));
        Try(() => Later().GetAwaiter().GetResult());
    }

    public static void Fail() => throw new InvalidOperationException("by reflection");

    static void OnThread(ThreadStart work)
    {
        var thread = new Thread(work, maxStackSize: 256 << 10);
        thread.Start();
        thread.Join();
    }

    [DllImport("libc")]
    static extern void abort();

    [MethodImpl(Kept)]
    static void AbortInHandler()
    {
        try { throw new TimeoutException(); }
        catch (TimeoutException) { abort(); }
    }

    static int Descend(int depth) => Descend(depth + 1) + Orders.Count;

    static void Main(string[] arguments)
    {
        AppDomain.CurrentDomain.FirstChanceException +=
            (_, thrown) => Seen.Add($"{thrown.Exception.GetType()}: {thrown.Exception.Message}");
        if (arguments.Length > 1)
        {
            Console.WriteLine("ready");
            Console.ReadLine();
        }
        Round();
        Seen.ForEach(Console.WriteLine);
        switch (arguments[0])
        {
            case "throw": Reserve(40); break;
            case "null": Dereference(); break;
            case "wrap": OnThread(Wrap); break;
            case "async": Later().GetAwaiter().GetResult(); break;
            case "failfast": Environment.FailFast("the ledger is corrupt"); break;
            case "abort": AbortInHandler(); break;
            case "overflow": OnThread(() => Descend(0)); break;
        }
    }
}
