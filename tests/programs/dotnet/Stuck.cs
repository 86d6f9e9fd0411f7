// Hangs in the way that its argument names, and prints "ready" once it has.
using System;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Stuck;

class Ledger { }
class Audit { }

class Connection
{
    public static readonly ManualResetEventSlim Entered = new();

    ~Connection()
    {
        Entered.Set();
        lock (Program.Ledger) { }
    }
}

class Leftover { ~Leftover() { } }

static class Program
{
    public static readonly Ledger Ledger = new();
    static readonly Audit Audit = new();
    static readonly Barrier Both = new(2);
    static Timer ticking;
    static volatile int turns;

    static Thread Start(string name, ThreadStart body)
    {
        var thread = new Thread(body) { Name = name, IsBackground = true };
        thread.Start();
        return thread;
    }

    static void AwaitBlocked(params Thread[] threads)
    {
        foreach (var thread in threads)
            while (!thread.ThreadState.HasFlag(ThreadState.WaitSleepJoin))
                Thread.Sleep(5);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Transfer(Action<object> enter, object first, object second)
    {
        enter(first);
        Both.SignalAndWait();
        Interlocked.Increment(ref turns);
        enter(second);
    }

    static void Deadlock(Action<object> enter, object a, object b)
    {
        Thread one = Start("teller", () => Transfer(enter, a, b));
        Thread other = Start("auditor", () => Transfer(enter, b, a));
        while (turns < 2)
            Thread.Sleep(5);
        AwaitBlocked(one, other, Start("customer", () => enter(a)));
    }

    // System.Threading.Lock came with .NET 9, and this file is also built for 8.
    static void DeadlockOnLocks()
    {
        var type = Type.GetType("System.Threading.Lock", true);
        var enter = type.GetMethod("Enter", Type.EmptyTypes);
        Deadlock(it => enter.Invoke(it, null), Activator.CreateInstance(type), Activator.CreateInstance(type));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Drop(Func<object> make, int count)
    {
        for (int i = 0; i < count; i++)
            make();
    }

    static void BlockFinalizer()
    {
        Monitor.Enter(Ledger);
        Drop(() => new Connection(), 1);
        GC.Collect();
        Connection.Entered.Wait();
        Drop(() => new Leftover(), 40);
        GC.Collect();
    }

    // The holder sleeps with one lock, and has used another that others now wait for elsewhere.
    static void NoDeadlock()
    {
        Monitor.Enter(Audit);
        var sleeper = Start("sleeper", () =>
        {
            lock (Ledger)
            {
                lock (Audit) { }
                Both.SignalAndWait();
                Interlocked.Increment(ref turns);
                Thread.Sleep(Timeout.Infinite);
            }
        });
        AwaitBlocked(sleeper);
        Monitor.Exit(Audit);
        Both.SignalAndWait();
        while (turns < 1)
            Thread.Sleep(5);
        var waiter = Start("waiter", () => { lock (Audit) lock (Ledger) { } });
        AwaitBlocked(sleeper, waiter);
        var signal = new object();
        AwaitBlocked(Start("last", () => { lock (Audit) { } }),
                     Start("listener", () => { lock (signal) Monitor.Wait(signal); }));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Spin()
    {
        while (turns >= 0) { }
    }

    static void Main(string[] args)
    {
        Task.WaitAll(Task.Run(() => { }), Task.Delay(1));
        ticking = new Timer(_ => { }, null, 1000000, 1000000);
        GC.Collect(2, GCCollectionMode.Forced, blocking: false);
        switch (args[0])
        {
            case "deadlock": Deadlock(it => { lock (it) Monitor.Enter(it); }, Ledger, Audit); break;
            case "locks": DeadlockOnLocks(); break;
            case "finalizer": BlockFinalizer(); break;
            case "chain": NoDeadlock(); break;
            case "spin": Start("spinner", Spin); break;
        }
        Console.WriteLine("ready");
        Console.ReadLine();
    }
}
