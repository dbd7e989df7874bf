// A blocking HTTP client for the service's UNIX socket.
#pragma once

#include "runtime/base/error.h"
#include "runtime/text/span.h"

// Gets the data of one event, or the whole body of a reply that is no stream.
typedef bool client_listener(void *context, struct span data, struct error *error);

// Returns the socket, or -1. `preferred`, unless NULL, is a path to try first. A service that is
// not there yet gets a second to come.
int client_connect(const char *preferred, const char *socket_path, struct error *error);

// As client_call, on a socket that it then closes. A signal's handler ends it too.
bool client_exchange(int server, const char *route, struct span body, client_listener *listener,
                     void *context, struct error *error);

// POSTs JSON, or GETs if `body` is empty. Returns when the reply is complete or `listener` has
// failed.
bool client_call(const char *socket_path, const char *route, struct span body,
                 client_listener *listener, void *context, struct error *error);
