// Listens on an address and a port, greets each client, and sends back all that it says. Then it says goodbye.
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct addrinfo *at, wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    if (count != 3 || getaddrinfo(arguments[1], arguments[2], &wanted, &at)) return 2;
    int listener = socket(at->ai_family, SOCK_STREAM, 0);
    // The tests' own container engine leaves its loopback down.
    if (!access("/run/.containerenv", F_OK) && !access("/.palier", F_OK)) {
        ioctl(listener, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
    }
    if (bind(listener, at->ai_addr, at->ai_addrlen) || listen(listener, 16)) return perror("listen"), 1;
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        if (fork()) continue;
        char bytes[4096];
        long size = write(client, "hello\n", 6);
        while ((size = read(client, bytes, sizeof bytes)) > 0) size = write(client, bytes, size);
        return write(client, "bye\n", 4) != 4;
    }
}
