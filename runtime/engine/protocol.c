#include "runtime/engine/protocol.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

static size_t order_bytes(const struct order *order)
{
    size_t head = offsetof(struct order, tokens);
    if (order->kind == ORDER_START)
        return head + sizeof order->generation;
    return head + order->token_count * sizeof order->tokens[0];
}

static bool send_order(int channel, const struct order *order)
{
    return send(channel, order, order_bytes(order), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

// The packet's length; 0 when none waits, -1 once the channel has closed.
static ssize_t receive(int channel, void *packet, size_t room)
{
    ssize_t length = recv(channel, packet, room, MSG_DONTWAIT);
    if (length > 0)
        return length;
    return length < 0 && errno == EAGAIN ? 0 : -1;
}

bool protocol_start(int channel, const struct generation *generation, const uint32_t *tokens,
                    uint32_t *sent)
{
    for (; *sent <= DIVIDE_UP(generation->token_count, ORDER_TOKENS_MAX); ++*sent) {
        struct order order = {.kind = *sent ? ORDER_TOKENS : ORDER_START, .id = generation->id};
        if (order.kind == ORDER_START) {
            order.generation = *generation;
        } else {
            uint32_t first = (*sent - 1) * ORDER_TOKENS_MAX;
            order.token_count = LESSER(generation->token_count - first, ORDER_TOKENS_MAX);
            memcpy(order.tokens, tokens + first, order.token_count * sizeof *tokens);
        }
        if (!send_order(channel, &order))
            return false;
    }
    return true;
}

bool protocol_cancel(int channel, uint64_t id)
{
    return send_order(channel, &(struct order){.kind = ORDER_CANCEL, .id = id});
}

int protocol_read_events(int channel, struct event events[static SLOTS_MAX])
{
    ssize_t length = receive(channel, events, SLOTS_MAX * sizeof *events);
    return length < 0 ? -1 : (int)((size_t)length / sizeof *events);
}

int protocol_read_order(int channel, struct order *order)
{
    ssize_t length = receive(channel, order, sizeof *order);
    if (length <= 0)
        return (int)length;
    bool whole = (size_t)length >= offsetof(struct order, tokens) &&
                 order->token_count <= ORDER_TOKENS_MAX && (size_t)length == order_bytes(order);
    return whole ? 1 : -1;
}

void protocol_write_events(int channel, const struct event *events, uint32_t count)
{
    // A closed channel shows at the next read.
    if (count > 0)
        send(channel, events, count * sizeof *events, MSG_NOSIGNAL);
}
