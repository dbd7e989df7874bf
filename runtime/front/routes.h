// What each path does.
#pragma once

#include "runtime/front/reply.h"

// Replies to a client that has just asked, or queues a job for it; and carries on the `reply` of
// one that has a job, which ends if the client has left.
void routes_advance(struct served *served, struct jobs *jobs, struct connection *client,
                    struct reply *reply, double now);
