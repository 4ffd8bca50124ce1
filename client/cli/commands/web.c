/*
 * `web` connects to the daemon (web/source.c), starts a server (web/server.c), prints its URL, and
 * waits for SIGINT or SIGTERM. Once the URL is out, what goes wrong is shown on the page.
 */
#include "client/cli/commands/web.h"

#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "client/cli/terminal/cell.h"
#include "client/cli/terminal/prompt.h"
#include "client/cli/web/server.h"

static sem_t stop_requests;

static void on_signal(int number)
{
    (void)number;
    sem_post(&stop_requests);
}

static void catch_signals(void)
{
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sem_init(&stop_requests, 0, 0);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static bool print_url(const struct server *server, bool as_json)
{
    struct cell url =
        cell_of(STYLE_PLAIN, "http://127.0.0.1:%u/?token=%s", server->port, server->token.text);
    printf(as_json ? "{\"url\": \"%s\"}\n" : "%s\n", url.text);
    return fflush(stdout) == 0;
}

static bool serve(const struct invocation *invocation, struct source *source, struct error *error)
{
    struct server server;
    catch_signals();
    if (!server_start(&server, source, (uint16_t)invocation->port, error))
        return false;
    /* If nobody can learn the URL, there is no use in waiting. main() says why. */
    if (print_url(&server, invocation->json)) {
        if (isatty(STDERR_FILENO))
            prompt_say("whoever has this URL can see the page; Ctrl-C ends it");
        while (sem_wait(&stop_requests) < 0 && errno == EINTR)
            continue;
    }
    server_stop(&server);
    return true;
}

static int supervise(const struct invocation *invocation)
{
    struct error error;
    struct source *source = source_open(invocation, &error);
    if (!source) {
        prompt_warn(error.text);
        return error.code == ERROR_DENIED ? EXIT_REFUSED : EXIT_NO_DAEMON;
    }
    bool served = serve(invocation, source, &error);
    source_close(source);
    if (!served)
        prompt_warn(error.text);
    return served ? EXIT_OK : EXIT_REFUSED;
}

const struct command web_command = {
    .name = "web",
    .usage = "",
    .summary = "serve a read-only page of the jobs and nodes",
    .details = "It prints a URL on loopback, with a token, and serves the page until it is "
               "interrupted. From another machine, forward the port with `ssh -L`.",
    .options = {OPTION_USER, OPTION_PORT},
    .supervise = supervise,
};
