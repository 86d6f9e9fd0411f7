// Leaks and their healthy twins in a busy program: several workers, much garbage, a large steady
// heap, and objects that hold one another. Usage: Office NAME [fixed]. Prints "ready" first.
using System;
using System.Buffers;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Collections.Immutable;
using System.Collections.ObjectModel;
using System.ComponentModel;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json;
using System.Threading;
using System.Threading.Tasks;

namespace Office;

record Employee(int Id, string Name, List<string> Skills);
record Memo(int Id, string Text, DateTime At);
record struct Punch(int Id, Badge Badge);
class Badge { public byte[] Photo = new byte[1500]; }
class Report { public string Html; public Report(int id) => Html = new string('r', 900) + id; }
class Form { public Dictionary<string, string> Fields = new() { ["a"] = new('x', 400), ["b"] = new('y', 400) }; }
class Ticket { public byte[] Scan = new byte[1500]; }
class Tenant { public List<Ticket> Tickets = new(); }
class Note { public byte[] Text = new byte[1500]; }
class Principal { public byte[] Claims = new byte[1500]; }
class Letter { public byte[] Body = new byte[1500]; public TaskCompletionSource<int> Answer = new(); }

class Settings : INotifyPropertyChanged
{
    public static Settings Instance { get; } = new();
    public event PropertyChangedEventHandler PropertyChanged;
    public void Touch() => PropertyChanged?.Invoke(this, new("any"));
}

class Panel : IDisposable
{
    readonly int[] cells = new int[400];
    public Panel() => Settings.Instance.PropertyChanged += Redraw;
    void Redraw(object sender, PropertyChangedEventArgs change) => cells[0]++;
    public void Dispose() => Settings.Instance.PropertyChanged -= Redraw;
}

class Lease : IDisposable
{
    readonly byte[] token = new byte[1500];
    readonly Timer renewal;
    public Lease() => renewal = new Timer(state => ((Lease)state).token[0]++, this, 5000, 5000);
    public void Dispose() => renewal.Dispose();
}

class Reminder
{
    readonly byte[] text = new byte[1500];
    public async Task Run(PeriodicTimer timer) { while (await timer.WaitForNextTickAsync()) text[0]++; }
}

// Disposable, but the fault is the list that it is put in.
class Draft : IDisposable
{
    static readonly HashSet<Draft> Open = new();
    readonly byte[] text = new byte[1500];
    public Draft() { lock (Open) Open.Add(this); }
    public void Dispose() { lock (Open) Open.Remove(this); }
}

class Picture : IDisposable
{
    readonly IntPtr pixels = Marshal.AllocHGlobal(20_000);
    public unsafe Picture() => new Span<byte>((void*)pixels, 20_000).Fill(1);
    public void Dispose() => Marshal.FreeHGlobal(pixels);
}

class Renderer
{
    readonly ConcurrentDictionary<string, Lazy<Report>> rendered = new();
    public Report Get(int id) => rendered.GetOrAdd($"report/{id}", _ => new(() => new Report(id))).Value;
}

sealed class Inbox
{
    static readonly Lazy<Inbox> lazy = new(() => new Inbox());
    public static Inbox Instance => lazy.Value;
    readonly ConcurrentBag<Form> received = new();
    public void Take(Form form) => received.Add(form);
}

class Lru<TKey, TValue>(int limit)
{
    readonly Dictionary<TKey, LinkedListNode<(TKey, TValue)>> index = new();
    readonly LinkedList<(TKey, TValue)> order = new();
    public void Put(TKey key, TValue value)
    {
        lock (index)
        {
            index[key] = order.AddFirst((key, value));
            if (index.Count <= limit) return;
            index.Remove(order.Last.Value.Item1);
            order.RemoveLast();
        }
    }
}

static class Program
{
    static readonly List<Employee> Staff = Enumerable.Range(0, 20_000)
        .Select(n => new Employee(n, $"employee {n}", new() { $"skill {n}" })).ToList();
    static ImmutableList<Memo> Memos = ImmutableList<Memo>.Empty;
    static readonly List<Punch> Punches = new();
    static readonly Dictionary<string, List<Memo>> ByTopic = new();
    static readonly List<string> Lines = new();
    static readonly StringBuilder Transcript = new();
    static readonly List<Action> Listeners = new();
    static readonly Renderer Renderer = new();
    static readonly Tenant[] Tenants = Enumerable.Range(0, 40).Select(_ => new Tenant()).ToArray();
    static readonly ConcurrentDictionary<int, Letter> Unanswered = new();
    static readonly SemaphoreSlim Gate = new(0);
    static readonly AsyncLocal<Principal> User = new();
    static readonly List<Task> Watchers = new();
    static readonly Lru<int, Report> Recent = new(600);
    static readonly Queue<Memo> Window = new();
    static readonly ConditionalWeakTable<Memo, Note> Notes = new();
    static readonly List<WeakReference<Note>> Seen = new();
    static readonly List<Socket> Calls = new();
    static readonly Stopwatch Clock = Stopwatch.StartNew();
    static List<Report> Published = new(), Building = new();
    static bool mended;
    [ThreadStatic] static List<Note> scratch;

    static Memo NewMemo(int i) => new(i, new string('m', 700), DateTime.UtcNow);
    static void Done(IDisposable it) { if (mended) it.Dispose(); }

    static async Task Send(int i)
    {
        var letter = Unanswered[i] = new Letter();
        await letter.Answer.Task;
    }

    static async Task Queue(Ticket ticket)
    {
        await Gate.WaitAsync();
        ticket.Scan[0]++;
    }

    static async Task Handle(Ticket ticket, int ms)
    {
        await Task.Delay(ms);
        ticket.Scan[0]++;
    }

    static void Step(string name, int i)
    {
        switch (name)
        {
            case "immutable": Memos = Memos.Add(NewMemo(i)); break;
            case "structs": Punches.Add(new Punch(i, new Badge())); break;
            case "grouped":
                string topic = $"topic {i % 8}";
                if (!ByTopic.TryGetValue(topic, out var list)) ByTopic[topic] = list = new();
                list.Add(NewMemo(i));
                break;
            case "strings": Lines.Add(new string('l', 500) + i); break;
            case "builder": Transcript.Append('t', 800); break;
            case "closures": var note = new Note(); Listeners.Add(() => note.Text[0]++); break;
            case "lazy": Renderer.Get(mended ? i % 50 : i); break;
            case "notify": Done(new Panel()); break;
            case "process": var panel = new Note(); AppDomain.CurrentDomain.ProcessExit += (_, _) => panel.Text[0]++; break;
            case "lease": Done(new Lease()); break;
            case "periodic": _ = new Reminder().Run(new PeriodicTimer(TimeSpan.FromHours(1))); break;
            case "drafts": Done(new Draft()); break;
            case "letters": _ = Send(i); break;
            case "gate": _ = Queue(new Ticket()); break;
            case "context": User.Value = new Principal(); Watchers.Add(Task.Delay(-1).ContinueWith(_ => { })); break;
            case "bag": Inbox.Instance.Take(new Form()); break;
            case "tenants": Tenants[i % Tenants.Length].Tickets.Add(new Ticket()); break;
            case "scratch": (scratch ??= new()).Add(new Note()); break;
            case "pins": GCHandle.Alloc(new byte[1500], GCHandleType.Pinned); break;
            case "pictures": Done(new Picture()); break;
            case "sockets": if (i % 10 == 0) Calls.Add(new Socket(AddressFamily.Unix, SocketType.Stream, 0)); break;

            case "garbage": break;
            case "lru": Recent.Put(i, new Report(i)); break;
            case "window":
                Window.Enqueue(NewMemo(i));
                while (Window.Peek().At < DateTime.UtcNow.AddSeconds(-5)) Window.Dequeue();
                break;
            case "rebuild":
                Building.Add(new Report(i));
                if (Building.Count == 900) (Published, Building) = (Building, new());
                break;
            case "weak": Notes.Add(NewMemo(i), new Note()); break;
            case "weaklist":
                Seen.Add(new(new Note()));
                if (i % 200 == 0) Seen.RemoveAll(weak => !weak.TryGetTarget(out _));
                break;
            case "pooled":
                var rented = ArrayPool<byte>.Shared.Rent(1 << Random.Shared.Next(8, 21));
                ArrayPool<byte>.Shared.Return(rented);
                break;
            case "timeouts": _ = Handle(new Ticket(), 6000); break;
            case "finalized": File.OpenRead("/dev/null").ReadByte(); break;
            case "background":
                for (int n = 0; n < 20; n++)
                    Staff[Random.Shared.Next(Staff.Count)] = new Employee(n, new string('e', 10), new() { "new" });
                if (i % 4 == 0) Published = new(Random.Shared.Next(11_000, 90_000));
                if (i % 10 == 0) GC.Collect(2, GCCollectionMode.Forced, blocking: false);
                break;
            case "quiet": break;
            default: throw new ArgumentException(name);
        }
    }

    static async Task Bustle()
    {
        for (int i = 0; ; i++)
        {
            string text = JsonSerializer.Serialize(Staff.GetRange(i % 1000, 20));
            await Task.Delay(40);
            GC.KeepAlive((JsonSerializer.Deserialize<List<Employee>>(text), new byte[40_000]));
        }
    }

    static void Main(string[] args)
    {
        mended = args.Contains("fixed");
        for (int i = 0; i < 2 && args[0] != "quiet"; i++)
            Task.Run(Bustle);
        Console.WriteLine("ready");
        long began = Clock.ElapsedMilliseconds;
        for (int i = 0; ; Thread.Sleep(20))
            while (i < (Clock.ElapsedMilliseconds - began) / 5) Step(args[0], i++);
    }
}
