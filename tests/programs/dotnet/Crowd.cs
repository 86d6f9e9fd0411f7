// A heap of N small objects for the benchmark, held by one dictionary. Usage: Crowd N.
// Prints "ready". For each line of input, prints the longest time in ms that a
// managed thread has been kept from running since the line before.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Threading;

sealed class Customer { public string Name; public Order[] Orders; }
sealed class Order { public Customer Buyer; public Line Line; public long Total; }
sealed class Line { public long Product, Amount; }

static class Crowd
{
    const int Orders = 10, Each = 3 + 2 * Orders;
    static readonly Dictionary<int, Customer> Customers = new();
    static long longest;

    static void Beat()
    {
        for (var clock = Stopwatch.StartNew(); ; )
        {
            long before = clock.ElapsedMilliseconds;
            Thread.Sleep(2);
            Interlocked.Exchange(ref longest, Math.Max(longest, clock.ElapsedMilliseconds - before));
        }
    }

    static void Main(string[] args)
    {
        for (int i = 0, count = int.Parse(args[0]) / Each; i <= count; i++)
        {
            var customer = Customers[i] = new Customer { Name = $"c{i}", Orders = new Order[Orders] };
            for (int k = 0; k < Orders; k++)
                customer.Orders[k] = new Order { Buyer = customer, Line = new Line() };
        }
        GC.Collect();
        new Thread(Beat) { IsBackground = true }.Start();
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            Thread.Sleep(100);
            Console.WriteLine(Interlocked.Exchange(ref longest, 0));
        }
    }
}
