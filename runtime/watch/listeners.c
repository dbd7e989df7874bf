#include "runtime/watch/listeners.h"

#include "runtime/base/files.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { STREAM = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, KEY_FILE_BYTES_MAX = 4096 };

static bool take_key(char *key, const char *text, const char *path, struct error *error)
{
    static const char space[] = " \t\n";
    text += strspn(text, space);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (length == 0 || length > KEY_BYTES_MAX || text[length + strspn(text + length, space)])
        return FAIL(error, "%s must hold one key: 1 to %d ASCII characters, with no spaces", path,
                    KEY_BYTES_MAX);
    snprintf(key, KEY_BYTES_MAX + 1, "%.*s", (int)length, text);
    return true;
}

static bool read_key(char *key, const char *path, struct error *error)
{
    struct arena arena = {0};
    const char *text = files_read_text(&arena, path, KEY_FILE_BYTES_MAX, error);
    bool done = text && take_key(key, text, path, error);
    arena_free(&arena);
    return done;
}

// Returns -1, with errno set, on failure.
static int listen_at(const void *address, socklen_t length)
{
    int listener = socket(((const struct sockaddr *)address)->sa_family, STREAM, 0);
    if (listener < 0)
        return -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, address, length) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    int cause = errno;
    close(listener);
    errno = cause;
    return -1;
}

// Only a socket on which nobody listens is removed.
static bool clear_path(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode))
        return FAIL(error, "%s exists and is no socket; choose another --socket", path);
    int probe = socket(AF_UNIX, STREAM, 0);
    if (probe < 0)
        return FAIL(error, "cannot make a socket: %s", strerror(errno));
    bool stale = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                 errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return FAIL(error, "%s is in use; stop that service, or choose another --socket", path);
    return unlink(path) == 0 || FAIL(error, "cannot replace %s: %s", path, strerror(errno));
}

static bool open_unix(struct socket_file *made, int *listener, struct error *error)
{
    const char *path = made->path;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return FAIL(error, "a socket's path has at most %zu bytes; choose a shorter --socket",
                    sizeof address.sun_path - sizeof CONTROL_SUFFIX);
    memcpy(address.sun_path, path, strlen(path));
    if (!files_make_folders(path, error) || !clear_path(&address, error))
        return false;
    mode_t mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
    *listener = listen_at(&address, sizeof address);
    umask(mask);
    if (*listener < 0 || lstat(path, &made->file) != 0)
        return FAIL(error, "cannot listen on %s: %s; choose another --socket", path,
                    strerror(errno));
    return true;
}

static void note_tcp_address(struct listeners *listeners)
{
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    char host[64] = "?", port[8] = "?";
    getsockname(listeners->handover.tcp_listener, (struct sockaddr *)&bound, &length);
    getnameinfo((struct sockaddr *)&bound, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(listeners->tcp_address, sizeof listeners->tcp_address,
             bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

static bool open_tcp(struct listeners *listeners, const struct address *address,
                     struct error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int failure = getaddrinfo(address->host, address->port, &hints, &found);
    if (failure)
        return FAIL(error, "cannot find the host %s: %s", address->host, gai_strerror(failure));
    int listener = -1;
    for (const struct addrinfo *each = found; each && listener < 0; each = each->ai_next)
        listener = listen_at(each->ai_addr, each->ai_addrlen);
    int cause = errno;
    freeaddrinfo(found);
    if (listener < 0)
        return FAIL(error, "cannot listen on port %s of %s: %s", address->port, address->host,
                    strerror(cause));
    listeners->handover.tcp_listener = listener;
    note_tcp_address(listeners);
    return true;
}

bool listeners_check(const struct settings *settings, struct error *error)
{
    return !*settings->listen.host || *settings->key_file ||
           FAIL(error, "--listen needs --key-file: TCP is never served without a key");
}

bool listeners_open(struct listeners *listeners, const struct settings *settings,
                    struct error *error)
{
    *listeners = (struct listeners){
        .handover = {.link = -1, .unix_listener = -1, .control_listener = -1, .tcp_listener = -1},
    };
    struct socket_file *service = &listeners->service, *control = &listeners->control;
    snprintf(service->path, sizeof service->path, "%s", settings->socket);
    snprintf(control->path, sizeof control->path, "%s" CONTROL_SUFFIX, settings->socket);
    bool opened =
        !*settings->listen.host || (read_key(listeners->handover.key, settings->key_file, error) &&
                                    open_tcp(listeners, &settings->listen, error));
    if (opened && open_unix(service, &listeners->handover.unix_listener, error) &&
        open_unix(control, &listeners->handover.control_listener, error))
        return true;
    listeners_close(listeners);
    return false;
}

static void remove_if_ours(const struct socket_file *made)
{
    struct stat file;
    if (lstat(made->path, &file) == 0 && files_are_one(&file, &made->file))
        unlink(made->path);
}

void listeners_close(struct listeners *listeners)
{
    remove_if_ours(&listeners->service);
    remove_if_ours(&listeners->control);
    listeners_drop(listeners);
}

void listeners_drop(struct listeners *listeners)
{
    if (listeners->handover.unix_listener >= 0)
        close(listeners->handover.unix_listener);
    if (listeners->handover.control_listener >= 0)
        close(listeners->handover.control_listener);
    if (listeners->handover.tcp_listener >= 0)
        close(listeners->handover.tcp_listener);
    explicit_bzero(listeners->handover.key, sizeof listeners->handover.key);
}
