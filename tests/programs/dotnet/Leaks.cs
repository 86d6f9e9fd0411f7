// One workload for each usual way to leak, and some that only look as if they did.
// Usage: Leaks NAME. Prints "ready", then serves a pretend request every 10 ms.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace Shop;

class Order { public byte[] Invoice = new byte[4000]; public string Note = new('n', 100); }
static class Audit { public static readonly List<Order> Orders = new(); }

class Quote { public byte[] Page = new byte[4000]; }
static class Prices { public static readonly ConcurrentDictionary<string, Quote> ByQuery = new(); }

class Ticker { public event EventHandler Changed; public void Raise() => Changed?.Invoke(this, null); }
class Basket
{
    readonly byte[] lines = new byte[4000];
    public Basket(Ticker ticker) => ticker.Changed += (_, _) => lines[0]++;
}

class Poller
{
    readonly byte[] buffer = new byte[4000];
    readonly Timer timer;
    public Poller() => timer = new Timer(_ => buffer[0]++, null, 60_000, 60_000);
}

class Download : IDisposable
{
    readonly byte[] buffer = new byte[4000];
    readonly CancellationTokenRegistration registration;
    public Download(CancellationToken token) => registration = token.Register(Abort);
    void Abort() => buffer[0]++;
    public void Dispose() => registration.Dispose();
}

class Call { public byte[] Body = new byte[4000]; }

class Visit { public byte[] Headers = new byte[4000]; }
class Analytics
{
    readonly List<Visit> visits = new();
    public void Track(Visit visit) => visits.Add(visit);
}

class Doomed
{
    readonly byte[] buffer = new byte[4000];
    ~Doomed() => Thread.Sleep(buffer.Length > 0 ? Timeout.Infinite : 0);
}

static class Leaks
{
    static readonly Ticker Ticker = new();
    static readonly CancellationTokenSource Shutdown = new();
    static readonly TaskCompletionSource Never = new();
    static readonly Analytics Analytics = new();
    static readonly Dictionary<int, Quote> Recent = new();
    static readonly List<FileStream> Logs = new();
    static readonly byte[][] Buffers = new byte[200][];
    static object sink;

    static async Task Forward(Call call)
    {
        await Never.Task;
        call.Body[0]++;
    }

    static void Remember(int key, int limit)
    {
        Recent[key] = new Quote();
        Recent.Remove(key - limit);
    }

    static void Fragment()
    {
        var passing = new List<byte[]>();
        for (int i = 0; i < Buffers.Length; i++)
        {
            passing.Add(new byte[400_000]);
            Buffers[i] = new byte[90_000];
        }
        passing.Clear();
        GC.Collect();
    }

    static void Serve(string name, int i)
    {
        switch (name)
        {
            case "static": Audit.Orders.Add(new Order()); break;
            case "cache": Prices.ByQuery.GetOrAdd($"q={i}", _ => new Quote()); break;
            case "event": sink = new Basket(Ticker); break;
            case "timer": sink = new Poller(); break;
            case "undisposed": sink = new Download(Shutdown.Token); break;
            case "async": _ = Forward(new Call()); break;
            case "singleton": Analytics.Track(new Visit()); break;
            case "finalizer": _ = new Doomed(); if (i % 10 == 0) GC.Collect(0); break;
            case "native": Marshal.Copy(new byte[30_000], 0, Marshal.AllocHGlobal(30_000), 30_000); break;
            case "files": if (i % 5 == 0) Logs.Add(File.OpenRead("/dev/null")); break;
            case "threads": if (i % 20 == 0) new Thread(() => Thread.Sleep(-1)).Start(); break;

            case "churn": sink = Enumerable.Range(0, 200).Select(_ => new Order()).ToList(); break;
            case "waiting": sink = new Order(); break;
            case "filling": Remember(i, 300); break;
            case "full": Remember(i, 2000); break;
            case "disposed": using (new Download(Shutdown.Token)) { } break;
            case "batches":
                if (i % 270 == 0) Audit.Orders.Clear();
                Audit.Orders.Add(new Order());
                break;
            case "fragments": sink = new Order(); break;
            default: throw new ArgumentException(name);
        }
    }

    static void Main(string[] args)
    {
        int i = 0;
        if (args[0] == "fragments") Fragment();
        while (args[0] == "full" && i < 2000) Serve(args[0], i++);
        Serve(args[0], i++);
        Console.WriteLine("ready");
        // By the clock, so that a busy machine does not change the rate.
        var clock = System.Diagnostics.Stopwatch.StartNew();
        for (int first = i; ; Thread.Sleep(10))
            while (i - first < clock.ElapsedMilliseconds / 10) Serve(args[0], i++);
    }
}
