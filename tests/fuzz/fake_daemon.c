#include "tests/fuzz/fake_daemon.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "common/scope.h"

enum {
    MEMORY_BYTES = 64 * 1024,
    /* Far beyond the timeouts that the calls are given. */
    HANG_MS = 60 * 1000,
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(poll) __wrap_poll, __real_poll;
__typeof__(mkdir) __wrap_mkdir, __real_mkdir;
__typeof__(clock_gettime) __wrap_clock_gettime, __real_clock_gettime;
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct {
    Pb__Line **next, **end;
    int fd;
    int64_t now_ms, called_ms;
} fake;

void fake_daemon_open(const Pb__Dialogue *dialogue)
{
    fake.next = fake.end = dialogue->lines;
    if (dialogue->n_lines)
        fake.end += dialogue->n_lines;
    fake.fd = -1;
    fake.now_ms = HANG_MS;
}

void fake_daemon_close(void)
{
    scope_close(&fake.fd);
}

int64_t fake_daemon_ms_in_call(void)
{
    return fake.now_ms - fake.called_ms;
}

static void send_bytes(struct blob bytes, bool with_memory)
{
    struct msghdr message = {.msg_iov = &(struct iovec){bytes.data, bytes.size}, .msg_iovlen = 1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    scoped_fd memory = with_memory ? memfd_create("slot", MFD_CLOEXEC) : -1;
    if (with_memory) {
        expect(ftruncate(memory, MEMORY_BYTES) == 0);
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &memory, sizeof memory);
    }
    /* What the library has sent is of no interest. */
    for (char sink[4096]; recv(fake.fd, sink, sizeof sink, MSG_DONTWAIT) > 0;)
        continue;
    sendmsg(fake.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Returns false if a call comes next, or nothing. */
static bool send_next_line(void)
{
    if (fake.next == fake.end || (*fake.next)->what_case == PB__LINE__WHAT_CALL)
        return false;
    const Pb__Line *line = *fake.next++;
    scoped_blob bytes = {0};
    struct stat here;
    if (line->what_case == PB__LINE__WHAT_FRAME) {
        frames_add(&bytes, (struct blob){line->frame.data, line->frame.len});
    } else if (line->what_case == PB__LINE__WHAT_NOISE) {
        frames_add_noise(&bytes, line->noise);
    } else if (line->what_case == PB__LINE__WHAT_HANG_UP) {
        scope_close(&fake.fd);
    } else if (line->what_case != PB__LINE__WHAT__NOT_SET) {
        if (line->reply->body_case == PB__REPLY__BODY_WELCOME && stat(".", &here) == 0)
            line->reply->welcome->state_inode += here.st_ino;
        frames_add_message(&bytes, line->reply);
    }
    send_bytes(bytes, line->what_case == PB__LINE__WHAT_REPLY_WITH_MEMORY);
    return true;
}

const Pb__Line *fake_daemon_next_call(void)
{
    while (send_next_line())
        continue;
    fake.called_ms = fake.now_ms;
    return fake.next == fake.end ? NULL : *fake.next++;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size)
{
    (void)address;
    (void)size;
    int pair[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && dup2(pair[0], fd) == fd);
    close(pair[0]);
    scope_close(&fake.fd);
    fake.fd = pair[1];
    return 0;
}

/* The heartbeat's thread sleeps until it is stopped, so that each input always runs alike. */
int __wrap_poll(struct pollfd *watched, nfds_t count, int timeout_ms)
{
    if (gettid() != getpid())
        return __real_poll(watched, 1, -1);
    int ready = __real_poll(watched, count, 0);
    while (ready == 0 && count && timeout_ms && send_next_line())
        ready = __real_poll(watched, count, 0);
    fake.now_ms += ready == 0 ? timeout_ms : 0;
    expect(timeout_ms >= 0 && fake_daemon_ms_in_call() < HANG_MS);
    return ready;
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    errno = ENOENT;
    return strchr(path, '/') ? -1 : __real_mkdir(path, mode);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, time);
    *time = (struct timespec){fake.now_ms / 1000, fake.now_ms % 1000 * 1000 * 1000};
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
