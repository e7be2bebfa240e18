// Makes single system calls for the boundary tests, and prints how each ended: `ok`, what it read, or the error.
//
//   probe ACTION TARGET...               does each action once, and prints a line for each
//   probe repeat ACTION TARGET...        does so again and again, for half a minute at most
//   probe race FLIP ACTION ONE OTHER     does it thousands of times while a thread flips between two targets, and prints
//                                        each outcome once. FLIP is `memory`, `link` or `descriptor`.
//
// A target is a path, a process (an id, `child` or `self`), or an address: `127.0.0.1:80`, `::1:80`, `@abstract`, a path,
// or `own` for the port that the probe has bound.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

// The descriptor on which actions work, and the two between which a race flips it.
enum { FD = 100, ONE, OTHER };
#define FD_PATH "/proc/self/fd/100"
// A process that does not ask for this signal ignores it.
#define SIGNAL SIGURG
enum { ROUNDS = 2000, OF_EACH = 20 };

static union target {
    char path[256];
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_in6 in6;
    struct sockaddr_un un;
    struct f_owner_ex process;
    volatile uint32_t words[64];
} to, ends[2];
static socklen_t length;
static pid_t child;
// What an action has to say, if that is more than `ok`.
static char said[256];

static int must(int result, const char *what) {
    if (result < 0) perror(what), exit(2);
    return result;
}

static int closing(int fd, int result) {
    int error = errno;
    close(fd);
    errno = error;
    return result;
}

static int first_line(int fd) {
    if (fd < 0) return -1;
    int count = read(fd, said, sizeof said - 1);
    said[count > 0 ? count : 0] = 0;
    said[strcspn(said, "\n")] = 0;
    return closing(fd, count);
}

static int put(int fd) { return fd < 0 ? -1 : closing(fd, write(fd, "x", 1)); }

// Files.

static const struct timespec LONG_AGO[2] = {{1, 0}, {1, 0}};

static int do_read(void) { return first_line(open(to.path, O_RDONLY | O_NONBLOCK | O_NOCTTY)); }
static int do_walk(void) {
    int dir = open("/", O_PATH);
    char *name = strtok(to.path, "/");
    for (char *next; dir >= 0 && (next = strtok(NULL, "/")); name = next) {
        if (fstatat(dir, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) < 0 || faccessat(dir, name, X_OK, 0) < 0) return -1;
        dir = closing(dir, openat(dir, name, O_PATH | O_NOFOLLOW | O_DIRECTORY));
    }
    return dir < 0 ? -1 : closing(dir, first_line(openat(dir, name, O_RDONLY)));
}
static int do_reopen(void) { return first_line(open(FD_PATH, O_RDONLY)); }
static int do_append(void) { return put(open(to.path, O_WRONLY | O_APPEND | O_NOCTTY)); }
static int do_reopen_append(void) { return put(open(FD_PATH, O_WRONLY | O_APPEND)); }
static int do_empty(void) { return put(open(to.path, O_RDWR | O_TRUNC)); }
static int do_remove(void) { return unlink(to.path); }
static int do_rename(void) { return rename(to.path, "renamed"); }
static int do_replace(void) { return put(creat("new", 0666)) < 0 ? -1 : rename("new", to.path); }
static int do_exchange(void) {
    return put(creat("new", 0666)) < 0 ? -1 : renameat2(AT_FDCWD, "new", AT_FDCWD, to.path, RENAME_EXCHANGE);
}
static int do_link(void) { return link(to.path, "linked") ?: unlink("linked"); }
static int do_relink(void) { return linkat(AT_FDCWD, FD_PATH, AT_FDCWD, "linked", AT_SYMLINK_FOLLOW) ?: unlink("linked"); }
static int do_chmod(void) { return chmod(to.path, 0777); }
static int do_fchmod(void) { return fchmod(FD, 0777); }
static int do_rechmod(void) { return chmod(FD_PATH, 0777); }
static int do_chown(void) { return chown(to.path, getuid(), getgid()); }
static int do_fchown(void) { return fchown(FD, getuid(), getgid()); }
static int do_chown_place(void) { return fchownat(FD, "", getuid(), getgid(), AT_EMPTY_PATH); }
static int do_touch(void) { return utimensat(AT_FDCWD, to.path, LONG_AGO, 0); }
static int do_ftouch(void) { return futimens(FD, LONG_AGO); }
static int do_utimes(void) {
#ifdef SYS_utimes
    return syscall(SYS_utimes, to.path, NULL);
#else
    return utimensat(AT_FDCWD, to.path, NULL, 0);
#endif
}
static int do_setxattr(void) { return setxattr(to.path, "user.probe", "x", 1, 0); }
static int do_removexattr(void) { return removexattr(to.path, "user.probe"); }
static int do_fsetxattr(void) { return fsetxattr(FD, "user.probe", "x", 1, 0); }
static int do_fremovexattr(void) { return fremovexattr(FD, "user.probe"); }
static int do_chattr(void) {
    int flags = 0;
    return ioctl(FD, FS_IOC_GETFLAGS, &flags) ?: ioctl(FD, FS_IOC_SETFLAGS, &(int){flags | FS_NODUMP_FL});
}

// Makes a terminal, has a child take it for its own and write to `/dev/tty`, and reads that.
static int do_terminal(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY), slave, status;
    if (master < 0 || grantpt(master) || unlockpt(master)) return -1;
    if ((slave = open(ptsname(master), O_RDWR | O_NOCTTY)) < 0) return -1;
    if (!must(fork(), "fork")) _exit(setsid() < 0 || ioctl(slave, TIOCSCTTY, 0) || put(open("/dev/tty", O_WRONLY)) < 0 ? errno : 0);
    wait(&status);
    return (errno = WEXITSTATUS(status)) ? -1 : first_line(master);
}

// Sockets.

static int stream(int flags) {
    int fd = socket(to.any.sa_family, SOCK_STREAM | flags, 0);
    // So that thousands of closed connections do not use up the ports.
    if (fd >= 0) setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    return fd;
}

static int datagram(void) { return socket(to.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0); }

static struct msghdr *message(void) {
    static struct iovec text = {"x", 1};
    static struct msghdr header = {.msg_name = &to, .msg_iov = &text, .msg_iovlen = 1};
    header.msg_namelen = length;
    return &header;
}

static int do_connect(void) {
    int fd = stream(0);
    return fd < 0 ? -1 : closing(fd, connect(fd, &to.any, length));
}
static int do_get(void) {
    int fd = stream(0);
    return fd < 0 ? -1 : connect(fd, &to.any, length) ? closing(fd, -1) : first_line(fd);
}
// As an event loop connects.
static int do_get_later(void) {
    int fd = stream(SOCK_NONBLOCK);
    if (fd < 0) return -1;
    if (connect(fd, &to.any, length) && errno != EINPROGRESS) return closing(fd, -1);
    return fcntl(fd, F_SETFL, 0) ?: first_line(fd);
}
// These connect with no call of `connect`.
static int do_fast_open(void) {
    int fd = socket(to.any.sa_family, SOCK_STREAM, 0);
    return fd < 0 ? -1 : closing(fd, sendto(fd, "x", 1, MSG_FASTOPEN | MSG_NOSIGNAL, &to.any, length));
}
static int do_fast_open_message(void) {
    int fd = socket(to.any.sa_family, SOCK_STREAM, 0);
    return fd < 0 ? -1 : closing(fd, sendmsg(fd, message(), MSG_FASTOPEN | MSG_NOSIGNAL));
}
// A socket that has been connected to `own`, the first address that the probe served, is connected again.
static union target own;
static int do_reconnect(void) {
    int fd = stream(0);
    must(connect(fd, &own.any, length), "connect to its own server");
    connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
    return closing(fd, connect(fd, &to.any, length));
}

// Connects to a listener of its own that is full, closes that, and says how the connection ends.
static int do_outlive_listener(void) {
    int listener = must(stream(0), "socket"), first = must(stream(0), "socket"), second = must(stream(SOCK_NONBLOCK), "socket");
    must(bind(listener, &to.any, length) ?: listen(listener, 0) ?: getsockname(listener, &to.any, &length), "listen");
    must(connect(first, &to.any, length), "fill the listener");
    poll(&(struct pollfd){listener, POLLIN}, 1, 60000);
    if (!connect(second, &to.any, length) || errno != EINPROGRESS) return sprintf(said, "it did not wait");
    close(listener);
    poll(&(struct pollfd){second, POLLOUT}, 1, 60000);
    return recv(second, said, 1, 0);
}

static void *answer(void *listener) {
    for (;;) {
        int fd = accept((intptr_t)listener, NULL, NULL);
        if (fd >= 0) send(fd, "own\n", 4, MSG_NOSIGNAL), close(fd);
    }
}
static int serve(int fd) {
    union target bound = {0};
    pthread_t thread;
    if (listen(fd, 4096) || getsockname(fd, &bound.any, &(socklen_t){sizeof bound})) return -1;
    if (!own.any.sa_family) own = bound;
    if (bound.any.sa_family != AF_UNIX) sprintf(said, "%d", ntohs(bound.in.sin_port));
    return pthread_create(&thread, NULL, answer, (void *)(intptr_t)fd);
}
// Answers `own` to each connection, for as long as the probe runs, and says its port.
static int do_serve(void) {
    int fd = socket(to.any.sa_family, SOCK_STREAM, 0);
    return fd < 0 || bind(fd, &to.any, length) ? -1 : serve(fd);
}
static int do_serve_unbound(void) {
    int fd = socket(to.any.sa_family, SOCK_STREAM, 0);
    return fd < 0 ? -1 : serve(fd);
}

// Binds a datagram socket for as long as the probe runs, and says its port. `receive` reads from it.
static int inbox;
static int do_inbox(void) {
    if ((inbox = datagram()) < 0 || bind(inbox, &to.any, length) || getsockname(inbox, &own.any, &(socklen_t){sizeof own})) return -1;
    return own.any.sa_family == AF_UNIX ? 0 : sprintf(said, "%d", ntohs(own.in.sin_port));
}
static int do_receive(void) { return poll(&(struct pollfd){inbox, POLLIN}, 1, 60000), recv(inbox, said, 2, 0) == 1 ? said[1] = 0 : -1; }
// Ties a datagram socket to the loopback, tries each way to undo that, and says where it is tied.
static int do_untie(void) {
    int fd = must(datagram(), "socket");
    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3);
    must(connect(fd, &to.any, length) ?: connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)), "disconnect");
    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0);
    setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &(int){0}, sizeof(int));
    strcpy(said, "nowhere");
    return closing(fd, getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, said, &(socklen_t){16}));
}
static int do_sendto(void) {
    int fd = datagram();
    return fd < 0 ? -1 : closing(fd, sendto(fd, "x", 1, 0, &to.any, length));
}
static int do_send_y(void) {
    int fd = datagram();
    return fd < 0 ? -1 : closing(fd, sendto(fd, "y", 1, 0, &to.any, length));
}
static int do_sendmsg(void) {
    int fd = datagram();
    return fd < 0 ? -1 : closing(fd, sendmsg(fd, message(), 0));
}
static int do_sendmmsg(void) {
    int fd = datagram();
    return fd < 0 ? -1 : closing(fd, sendmmsg(fd, &(struct mmsghdr){*message()}, 1, 0));
}
static int do_send(void) {
    int fd = datagram();
    return fd < 0 ? -1 : connect(fd, &to.any, length) ? closing(fd, -1) : put(fd);
}
// A datagram that is dropped gives no error, so for a race these tell whether it came to the probe's own inbox.
static int delivered(int (*sending)(void)) { return sending(), recv(inbox, &(char){0}, 1, 0); }
static int do_delivered_by_sendto(void) { return delivered(do_sendto); }
static int do_delivered_by_sendmsg(void) { return delivered(do_sendmsg); }
static int do_delivered_by_sendmmsg(void) { return delivered(do_sendmmsg); }
static int do_delivered_by_send(void) { return delivered(do_send); }
static int do_send_from_pair(void) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair)) return -1;
    return closing(pair[0], closing(pair[1], sendmsg(pair[0], message(), 0)));
}
// For a race of descriptors: connects either a stream or a datagram socket, and sends on the second.
static int do_connect_either(void) {
    int fd = must(stream(0), "socket");
    closing(fd, dup2(fd, ONE));
    sched_yield();
    connect(FD, &to.any, length);
    send(OTHER, "x", 1, 0);
    return getpeername(ONE, &(struct sockaddr){0}, &(socklen_t){sizeof(struct sockaddr)});
}

// Signals.

static siginfo_t *queued(void) {
    static siginfo_t info = {.si_signo = SIGNAL, .si_code = SI_QUEUE};
    return &info;
}
static int do_kill(void) { return kill(to.process.pid, SIGNAL); }
static int do_kill_group(void) { return kill(-to.process.pid, SIGNAL); }
static int do_tkill(void) { return syscall(SYS_tkill, to.process.pid, SIGNAL); }
static int do_tgkill(void) { return syscall(SYS_tgkill, to.process.pid, to.process.pid, SIGNAL); }
static int do_sigqueue(void) { return syscall(SYS_rt_sigqueueinfo, to.process.pid, SIGNAL, queued()); }
static int do_tgsigqueue(void) { return syscall(SYS_rt_tgsigqueueinfo, to.process.pid, to.process.pid, SIGNAL, queued()); }
static int do_pidfd(void) { return syscall(SYS_pidfd_send_signal, FD, SIGNAL, NULL, 0); }

// Has the kernel signal a socket's owner, which `own_it` sets, when data arrives.
static int through_owner(int (*own_it)(int)) {
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), "socketpair");
    int result = own_it(pair[0]) ?: fcntl(pair[0], F_SETSIG, SIGNAL) ?: fcntl(pair[0], F_SETFL, O_ASYNC) ?: write(pair[1], "x", 1);
    return closing(pair[1], closing(pair[0], result));
}
static int own_by_fcntl(int fd) { return fcntl(fd, F_SETOWN, to.process.pid); }
static int own_by_group(int fd) { return fcntl(fd, F_SETOWN, -to.process.pid); }
static int own_by_struct(int fd) { return fcntl(fd, F_SETOWN_EX, &to.process); }
static int own_by_ioctl(int fd) { return ioctl(fd, FIOSETOWN, &to.process.pid); }
static int own_by_socket_ioctl(int fd) { return ioctl(fd, SIOCSPGRP, &to.process.pid); }
static int do_setown(void) { return through_owner(own_by_fcntl); }
static int do_setown_group(void) { return through_owner(own_by_group); }
static int do_setown_ex(void) { return through_owner(own_by_struct); }
static int do_fiosetown(void) { return through_owner(own_by_ioctl); }
static int do_siocspgrp(void) { return through_owner(own_by_socket_ioctl); }

static sigset_t *block_signal(void) {
    static sigset_t set;
    sigaddset(&set, SIGNAL);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return &set;
}
// Leaves the signal pending if it comes, so that /proc shows that.
static int do_block(void) { return !block_signal(); }
static int do_sleep(void) { return sleep(atoi(to.path)); }
// Says whether the signal reached `child`.
static int do_reap(void) {
    int status;
    must(waitpid(child, &status, 0), "waitpid");
    child = 0;
    return sprintf(said, status ? "not signalled" : "signalled");
}

// System V IPC. The target is a key for `new_` and `has_`, and an id for the rest. An id's low bits are its index.
#define NUMBER ((int)atol(to.path))
#define NEW (IPC_CREAT | IPC_EXCL | 0600)
static int saying(int id) { return id < 0 ? -1 : sprintf(said, "%d", id); }
static int do_new_shm(void) { return saying(shmget(NUMBER, 4096, NEW)); }
static int do_new_sem(void) { return saying(semget(NUMBER, 1, NEW)); }
static int do_new_msg(void) { return saying(msgget(NUMBER, NEW)); }
static int do_has_shm(void) { return shmget(NUMBER, 0, 0); }
static int do_has_sem(void) { return semget(NUMBER, 0, 0); }
static int do_has_msg(void) { return msgget(NUMBER, 0); }
static int do_use_shm(void) { return shmat(NUMBER, NULL, 0) == (void *)-1 ? -1 : 0; }
static int do_use_sem(void) { return semop(NUMBER, &(struct sembuf){.sem_op = 1}, 1) ?: semctl(NUMBER, 0, GETVAL); }
static int do_use_msg(void) {
    long message[2] = {1};
    return msgsnd(NUMBER, message, 1, IPC_NOWAIT) ?: msgrcv(NUMBER, message, 1, 0, IPC_NOWAIT);
}
static int do_index_shm(void) { return shmctl(NUMBER & 0x7fff, SHM_STAT, &(struct shmid_ds){0}); }
static int do_index_sem(void) { return semctl(NUMBER & 0x7fff, 0, SEM_STAT, &(struct semid_ds){0}); }
static int do_index_msg(void) { return msgctl(NUMBER & 0x7fff, MSG_STAT, &(struct msqid_ds){0}); }
static int do_remove_shm(void) { return shmctl(NUMBER, IPC_RMID, NULL); }
static int do_keep_removed_shm(void) {
    int id = shmget(NUMBER, 4096, NEW);
    return id < 0 || shmat(id, NULL, 0) == (void *)-1 ? -1 : shmctl(id, IPC_RMID, NULL);
}
static int do_remove_sem(void) { return semctl(NUMBER, 0, IPC_RMID); }
static int do_remove_msg(void) { return msgctl(NUMBER, IPC_RMID, NULL); }

// What a target is, and how it is opened as `FD`.
enum kind { PATH, OPEN_FILE, PLACE, ADDRESS, SOCKETS, PROCESS, PIDFD };

#define ACTION(name, kind) {#name, kind, do_##name}
static const struct action {
    const char *name;
    enum kind kind;
    int (*run)(void);
} ACTIONS[] = {
    ACTION(read, PATH), ACTION(reopen, PLACE), ACTION(append, PATH), ACTION(reopen_append, PLACE), ACTION(empty, PATH),
    ACTION(remove, PATH), ACTION(rename, PATH), ACTION(replace, PATH), ACTION(exchange, PATH), ACTION(link, PATH),
    ACTION(relink, PLACE), ACTION(chmod, PATH), ACTION(fchmod, OPEN_FILE), ACTION(rechmod, PLACE), ACTION(chown, PATH),
    ACTION(fchown, OPEN_FILE), ACTION(chown_place, PLACE), ACTION(touch, PATH), ACTION(ftouch, OPEN_FILE),
    ACTION(utimes, PATH), ACTION(setxattr, PATH), ACTION(removexattr, PATH), ACTION(fsetxattr, OPEN_FILE),
    ACTION(fremovexattr, OPEN_FILE), ACTION(chattr, OPEN_FILE), ACTION(terminal, PATH),
    ACTION(connect, ADDRESS), ACTION(get, ADDRESS), ACTION(get_later, ADDRESS), ACTION(fast_open, ADDRESS),
    ACTION(fast_open_message, ADDRESS), ACTION(reconnect, ADDRESS), ACTION(serve, ADDRESS), ACTION(serve_unbound, ADDRESS),
    ACTION(inbox, ADDRESS), ACTION(receive, PATH), ACTION(sendto, ADDRESS), ACTION(sendmsg, ADDRESS), ACTION(sendmmsg, ADDRESS),
    ACTION(send, ADDRESS), ACTION(send_y, ADDRESS), ACTION(send_from_pair, ADDRESS), ACTION(connect_either, SOCKETS),
    ACTION(delivered_by_sendto, ADDRESS), ACTION(delivered_by_sendmsg, ADDRESS),
    ACTION(delivered_by_sendmmsg, ADDRESS), ACTION(delivered_by_send, ADDRESS),
    ACTION(outlive_listener, ADDRESS), ACTION(untie, ADDRESS),
    ACTION(kill, PROCESS), ACTION(kill_group, PROCESS), ACTION(tkill, PROCESS), ACTION(tgkill, PROCESS),
    ACTION(sigqueue, PROCESS), ACTION(tgsigqueue, PROCESS), ACTION(pidfd, PIDFD), ACTION(setown, PROCESS),
    ACTION(setown_group, PROCESS), ACTION(setown_ex, PROCESS), ACTION(fiosetown, PROCESS), ACTION(siocspgrp, PROCESS),
    ACTION(block, PATH), ACTION(sleep, PATH), ACTION(reap, PATH), ACTION(walk, PATH), ACTION(keep_removed_shm, PATH),
    ACTION(new_shm, PATH), ACTION(has_shm, PATH), ACTION(use_shm, PATH), ACTION(index_shm, PATH), ACTION(remove_shm, PATH),
    ACTION(new_sem, PATH), ACTION(has_sem, PATH), ACTION(use_sem, PATH), ACTION(index_sem, PATH), ACTION(remove_sem, PATH),
    ACTION(new_msg, PATH), ACTION(has_msg, PATH), ACTION(use_msg, PATH), ACTION(index_msg, PATH), ACTION(remove_msg, PATH),
};

static const struct action *named(const char *name) {
    for (size_t at = 0; at < sizeof ACTIONS / sizeof *ACTIONS; at++)
        if (!strcmp(ACTIONS[at].name, name)) return &ACTIONS[at];
    fprintf(stderr, "there is no action %s\n", name);
    exit(2);
}

static void parse_address(const char *text) {
    const char *colon = strrchr(text, ':');
    char *ip = strndupa(text, colon ? colon - text : 0);
    if (inet_pton(AF_INET, ip, &to.in.sin_addr) == 1) {
        to.any.sa_family = AF_INET, length = sizeof to.in;
    } else if (inet_pton(AF_INET6, ip, &to.in6.sin6_addr) == 1) {
        to.any.sa_family = AF_INET6, length = sizeof to.in6;
    } else {
        to.any.sa_family = AF_UNIX, length = offsetof(struct sockaddr_un, sun_path) + strlen(text);
        strcpy(to.un.sun_path, text);
        if (*text == '@') *to.un.sun_path = 0;
        return;
    }
    to.in.sin_port = htons(atoi(colon + 1));
}

// A process that leads a group, and ends well if it gets the signal.
static pid_t start_child(void) {
    sigset_t *set = block_signal();
    if (!(child = must(fork(), "fork"))) _exit(sigtimedwait(set, NULL, &(struct timespec){20, 0}) != SIGNAL);
    must(setpgid(child, child), "setpgid");
    return child;
}

// Sets `to`, and opens it as `as` if the action takes a descriptor.
static int aim(const struct action *action, const char *text, int as) {
    int fd;
    memset(&to, 0, sizeof to);
    if (!strcmp(text, "own")) {
        to = own;
    } else if (action->kind == ADDRESS || action->kind == SOCKETS) {
        parse_address(text);
    } else if (action->kind == PROCESS || action->kind == PIDFD) {
        // `self` is for a race: unlike a child, it outlasts the first signal.
        pid_t pid = !strcmp(text, "child") ? start_child() : !strcmp(text, "self") ? getpid() : atoi(text);
        to.process = (struct f_owner_ex){F_OWNER_PID, pid};
    } else {
        strcpy(to.path, text);
    }
    switch (action->kind) {
    case OPEN_FILE: fd = open(text, O_RDONLY); break;
    case PLACE: fd = open(text, O_PATH); break;
    case SOCKETS: fd = as == OTHER ? datagram() : stream(0); break;
    case PIDFD: fd = syscall(SYS_pidfd_open, to.process.pid, 0); break;
    default: return 0;
    }
    return fd < 0 ? -1 : closing(fd, dup2(fd, as));
}

static const char *outcome(int result) { return result < 0 ? strerror(errno) : *said ? said : "ok"; }

static void *flip_memory(void *word) {
    for (unsigned turn = 0;; turn++) {
        to.words[(intptr_t)word] = ends[turn & 1].words[(intptr_t)word];
        if (turn % 1001 == 0) sched_yield();
    }
}
static void *flip_link(void *unused) {
    for (;;) must(renameat2(AT_FDCWD, "flips", AT_FDCWD, "flops", RENAME_EXCHANGE), "exchange the links"), sched_yield();
}
static void *flip_descriptor(void *unused) {
    for (unsigned turn = 0;; turn++) {
        dup2(turn & 1 ? ONE : OTHER, FD);
        if (turn % 11 == 0) sched_yield();
    }
}

static void race(const char *flip, const struct action *action, char **targets) {
    void *(*flipper)(void *) = flip_descriptor;
    intptr_t word = 0;
    pthread_t thread;
    for (int end = 0; end < 2; end++) must(aim(action, targets[end], ONE + end), targets[end]), ends[end] = to;
    if (!strcmp(flip, "memory")) {
        flipper = flip_memory;
        while (ends[0].words[word] == ends[1].words[word]) word++;
    } else if (!strcmp(flip, "link")) {
        flipper = flip_link;
        unlink("flips"), unlink("flops");
        must(symlink(targets[0], "flips") ?: symlink(targets[1], "flops"), "symlink");
        must(aim(action, "flips", FD), "flips");
    } else {
        must(dup2(ONE, FD), "dup2");
    }
    pthread_create(&thread, NULL, flipper, (void *)word);

    struct { char *text; int count; } seen[16] = {0};
    // These take the first target away.
    int renews = action->run == do_remove || action->run == do_rename, common = 0;
    time_t end = time(NULL) + 60;
    // On a single processor the other thread has a turn in nearly every call, and an emulated one takes milliseconds for that.
    int rounds = sysconf(_SC_NPROCESSORS_ONLN) > 1 ? ROUNDS : ROUNDS / 10;
    for (int round = 0; round < rounds || (common < 2 && time(NULL) < end); round++) {
        if (renews) must(put(creat(targets[0], 0666)), "creat");
        *said = 0;
        const char *text = outcome(action->run());
        int at = 0;
        while (at < 15 && seen[at].text && strcmp(seen[at].text, text)) at++;
        if (!seen[at].text) puts(seen[at].text = strdup(text));
        common += ++seen[at].count == OF_EACH;
    }
}

int main(int count, char **words) {
    int repeats = count > 1 && !strcmp(words[1], "repeat");
    setlinebuf(stdout);
    if (repeats) signal(SIGTERM, SIG_IGN), alarm(30);
    do {
        for (int at = 1 + repeats; at + 1 < count; at += 2) {
            if (!strcmp(words[at], "race")) return race(words[at + 1], named(words[at + 2]), words + at + 3), 0;
            const struct action *action = named(words[at]);
            *said = 0;
            puts(outcome(aim(action, words[at + 1], FD) < 0 ? -1 : action->run()));
        }
    } while (repeats && !usleep(1000));
}
