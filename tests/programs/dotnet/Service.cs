// An ASP.NET Core service that loads itself over loopback. Usage: Service healthy|leaky
using System;
using System.Collections.Generic;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Caching.Memory;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace Catalog;

public record Product(int Id, string Name, string[] Tags);

public record RequestRecord(int Id, string Trace);

public class RequestLog
{
    readonly List<RequestRecord> records = new();
    public void Add(RequestRecord record) { lock (records) records.Add(record); }
}

static class Service
{
    static async Task Load(string address)
    {
        using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
        for (int id = 0; ; id++)
        {
            await client.GetStringAsync($"{address}/products/{id}");
            if (id == 0) Console.WriteLine("ready");
            await Task.Delay(20);
        }
    }

    static async Task Main(string[] args)
    {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        builder.WebHost.ConfigureKestrel(kestrel => kestrel.Listen(IPAddress.Loopback, 0));
        builder.Services.AddMemoryCache().AddSingleton<RequestLog>();
        var app = builder.Build();
        app.MapGet("/products/{id}", (int id, RequestLog log, IMemoryCache cache) =>
        {
            if (args[0] == "leaky") log.Add(new RequestRecord(id, new string('t', 500)));
            return cache.GetOrCreate(id % 50, _ => new Product(
                id, $"product {id}", Enumerable.Range(0, 100).Select(n => $"tag {n}").ToArray()));
        });
        await app.StartAsync();
        await Task.WhenAll(Enumerable.Range(0, 4).Select(_ => Load(app.Urls.First())));
    }
}
