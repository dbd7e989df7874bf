// What each path does.
#pragma once

#include "runtime/front/reply.h"

// Replies to a client that has just asked, or else queues a job and fills in `reply`.
void routes_serve(struct served *served, struct jobs *jobs, struct connection *client,
                  struct reply *reply, double now);
