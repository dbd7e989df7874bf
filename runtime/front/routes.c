#include "runtime/front/routes.h"

#include "runtime/base/random.h"
#include "runtime/front/openai.h"

#include <inttypes.h>
#include <time.h>

// A handler writes its JSON to `out`, or starts a job, or refuses.
struct call {
    struct served *served;
    struct jobs *jobs;
    struct reply *reply;
    const struct dialect *dialect;
    bool authorised;
    double now;
    yyjson_val *body; // of a POST
    struct buffer *out;
    int status;
    struct refusal refusal;
};

static bool serve_health(struct call *call)
{
    const struct status *status = &call->jobs->status;
    call->status = jobs_have_engine(call->jobs) ? 200 : 503;
    buffer_print(call->out, "{\"status\":\"%s\"", health_name(jobs_health(call->jobs)));
    if (call->authorised) {
        buffer_put(call->out, ",\"device\":");
        json_put_text(call->out, span_of(status->offer.device));
        buffer_print(call->out, ",\"engine_pid\":%d,\"recoveries\":%u", status->engine_pid,
                     status->recoveries);
    }
    buffer_put(call->out, "}");
    return true;
}

static bool serve_model(struct call *call)
{
    uint32_t context = call->jobs->status.offer.context;
    buffer_put(call->out, "{\"id\":");
    json_put_text(call->out, span_of(call->served->name));
    buffer_print(call->out, ",\"object\":\"model\",\"created\":%" PRId64 ",\"owned_by\":\"trivet\"",
                 call->served->since);
    if (context)
        buffer_print(call->out, ",\"context_length\":%u,\"max_model_len\":%u", context, context);
    buffer_put(call->out, "}");
    return true;
}

static bool serve_models(struct call *call)
{
    buffer_put(call->out, "{\"object\":\"list\",\"data\":[");
    serve_model(call);
    buffer_put(call->out, "]}");
    return true;
}

static bool serve_generation(struct call *call)
{
    struct request request;
    if (!call->dialect->read(&request, call->served, call->body, &call->refusal) ||
        !served_tokenize(call->served, &request, &call->refusal))
        return false;
    *call->reply = (struct reply){
        .dialect = call->dialect,
        .job = jobs_add(call->jobs, &request, call->now, &call->refusal),
        .model = call->served->name,
        .tag = random_bits(),
        .created = time(NULL),
        .stream = request.stream,
        .stream_usage = request.stream_usage,
    };
    return call->reply->job != NULL;
}

// Without printf, which would take longer than tokenizing did.
static void put_token(struct buffer *out, uint32_t token, bool is_first)
{
    char text[sizeof ",4294967295"], *end = text + sizeof text, *at = end;
    do
        *--at = (char)('0' + token % 10);
    while (token /= 10);
    if (!is_first)
        *--at = ',';
    buffer_add(out, (struct span){at, (size_t)(end - at)});
}

static bool serve_tokenize(struct call *call)
{
    struct refusal *refusal = &call->refusal;
    yyjson_val *content = json_field(call->body, "content");
    bool open = false, controls = true;
    size_t count = 0;
    if (!yyjson_is_str(content))
        return REFUSE_FIELD(refusal, "content", "'content' must be a string");
    if (yyjson_is_true(json_field(call->body, "with_pieces")))
        return REFUSE_UNSUPPORTED(refusal, "with_pieces", "'with_pieces' is not supported");
    if (!json_get_bool(call->body, "add_special", &open, refusal) ||
        !json_get_bool(call->body, "parse_special", &controls, refusal) ||
        !served_encode(call->served, json_text(content), controls ? SPELL_CONTROLS : SPELL_WORDS,
                       open, &count, refusal))
        return false;
    buffer_put(call->out, "{\"tokens\":[");
    for (size_t i = 0; i < count; i++)
        put_token(call->out, call->served->tokens[i], i == 0);
    buffer_put(call->out, "]}");
    return true;
}

static bool write_text(struct call *call, const char *name, const struct buffer *text)
{
    buffer_print(call->out, "{\"%s\":", name);
    json_put_text(call->out, buffer_span(text));
    buffer_put(call->out, "}");
    return true;
}

static bool serve_detokenize(struct call *call)
{
    struct served *served = call->served;
    size_t count = 0;
    if (!served_read_tokens(served, json_field(call->body, "tokens"), "tokens", &count,
                            &call->refusal))
        return false;
    buffer_clear(&served->rendering);
    for (size_t i = 0; i < count; i++)
        buffer_add(&served->rendering, tokenizer_bytes(served->tokenizer, served->tokens[i]));
    if (served->rendering.full)
        return REFUSE_SIZE(&call->refusal, "the text", TEXT_BYTES_MAX);
    return write_text(call, "content", &served->rendering);
}

static bool serve_template(struct call *call)
{
    struct request request;
    if (!call->dialect->read(&request, call->served, call->body, &call->refusal) ||
        !served_render(call->served, &request.chat, &call->refusal))
        return false;
    chat_remove_fences(&call->served->rendering);
    return write_text(call, "prompt", &call->served->rendering);
}

static bool refuse_embeddings(struct call *call)
{
    return REFUSE(&call->refusal, 404, "unsupported_route", NULL,
                  "embeddings are not supported: this server only generates text");
}

// Each path also answers under /v1. One that ends in '/' stands for all that begin so.
static const struct route {
    const char *path;
    llhttp_method_t method;
    bool (*serve)(struct call *call);
    const struct dialect *dialect;
} routes[] = {
    {"/health", HTTP_GET, serve_health, &openai_chat},
    {"/models", HTTP_GET, serve_models, &openai_chat},
    {"/models/", HTTP_GET, serve_model, &openai_chat},
    {"/chat/completions", HTTP_POST, serve_generation, &openai_chat},
    {"/completions", HTTP_POST, serve_generation, &openai_completions},
    {"/tokenize", HTTP_POST, serve_tokenize, &openai_chat},
    {"/detokenize", HTTP_POST, serve_detokenize, &openai_chat},
    {"/apply-template", HTTP_POST, serve_template, &openai_chat},
    {"/embeddings", HTTP_POST, refuse_embeddings, &openai_chat},
};

static const struct route *find_route(struct span target)
{
    struct span path = span_slice(target, 0, span_find(target, "?"));
    if (span_starts(path, "/v1/"))
        path = span_from(path, strlen("/v1"));
    if (span_ends(path, "/"))
        path.size--;
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (span_ends(span_of(route->path), "/") ? span_starts(path, route->path)
                                                 : span_is(path, route->path))
            return route;
    return NULL;
}

static bool dispatch(struct call *call, const struct route *route, const struct connection *client)
{
    struct refusal *refusal = &call->refusal;
    struct span target = buffer_span(&client->target);
    llhttp_method_t method = client->parser.method == HTTP_HEAD ? HTTP_GET : client->parser.method;
    if (client->refusal.status) {
        *refusal = client->refusal;
        return false;
    }
    if (!client->authorised && !(route && route->serve == serve_health))
        return REFUSE(refusal, 401, "invalid_api_key", NULL,
                      "the key is missing or wrong; send it as 'Authorization: Bearer KEY'");
    if (!route)
        return REFUSE(refusal, 404, "unknown_route", NULL,
                      "there is no route %.*s; chat is at /v1/chat/completions",
                      (int)LESSER(target.size, 100), target.bytes);
    if (method != route->method)
        return REFUSE(refusal, 405, "wrong_method", NULL, "%s takes %s", route->path,
                      llhttp_method_name(route->method));
    if (route->serve != serve_health && !served_has_model(call->served, refusal))
        return false;
    if (method == HTTP_POST)
        call->body = json_read(&call->served->json, buffer_span(&client->body), refusal);
    return !refusal->status && route->serve(call);
}

static void serve(struct served *served, struct jobs *jobs, struct connection *client,
                  struct reply *reply, double now)
{
    const struct route *route = find_route(buffer_span(&client->target));
    struct call call = {.served = served,
                        .jobs = jobs,
                        .reply = reply,
                        .dialect = route ? route->dialect : &openai_chat,
                        .authorised = client->authorised,
                        .now = now,
                        .out = &client->out,
                        .status = 200};
    bool accepted = dispatch(&call, route, client);
    buffer_clear(&client->body);
    if (!accepted)
        reply_refuse(call.dialect, client, &call.refusal, now);
    else if (!reply->job)
        reply_written(call.dialect, client, call.status, now);
}

void routes_advance(struct served *served, struct jobs *jobs, struct connection *client,
                    struct reply *reply, double now)
{
    if (client->state == CONNECTION_ASKED && !reply->job)
        serve(served, jobs, client, reply, now);
    if (reply->job && reply_advance(reply, client, now)) {
        jobs_remove(jobs, reply->job);
        reply->job = NULL;
    }
}
