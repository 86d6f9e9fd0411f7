#include "report/html/page.h"

#include "base/embedded.h"
#include "report/html/pack.h"
#include "report/html/verdict.h"

EMBEDDED(html_style);
EMBEDDED(html_script);

// The policy is a second line of defence: whatever got into the page could load nothing.
static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta name=\"generator\" content=\"hindcast " HINDCAST_VERSION "\">\n";

// Inside a script element only "<" can end it, and in JSON that occurs only within strings.
static void write_data(FILE *stream, const char *id, const struct buffer *json)
{
    fprintf(stream, "<script type=\"application/json\" id=\"%s\">", id);
    for (const char *at = buffer_text(json); *at; at++) {
        if (*at == '<')
            fputs_unlocked("\\u003c", stream);
        else
            putc_unlocked(*at, stream);
    }
    fputs("</script>\n", stream);
}

void html_write_page(FILE *stream, const char *json)
{
    DEFER(packed_report_deinit) struct packed_report packed = {0};
    report_pack(json, &packed);
    DEFER(html_verdict_deinit) struct html_verdict verdict = {0};
    html_verdict_compose(buffer_text(&packed.report), &verdict);
    fprintf(stream, "%s<title>%s</title>\n<style>\n%s</style>\n</head>\n<body>\n", head,
            buffer_text(&verdict.title), html_style_start);
    fprintf(stream, "<header id=\"verdict\">\n%s</header>\n", buffer_text(&verdict.body));
    fputs("<noscript><p>The pictures and tables that follow need JavaScript.</p></noscript>\n"
          "<main></main>\n",
          stream);
    write_data(stream, "report", &packed.report);
    write_data(stream, "stacks", &packed.stacks);
    fprintf(stream, "<script>\n%s</script>\n</body>\n</html>\n", html_script_start);
}
