/* Prints a host's front page, with the C library's own resolver. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  char reply[4096] = "";
  int failure = getaddrinfo(argv[argc - 1], "80", &hints, &found);
  if (failure) return puts(gai_strerror(failure)), 1;
  int fd = socket(found->ai_family, SOCK_STREAM, 0);
  if (connect(fd, found->ai_addr, found->ai_addrlen) != 0) return perror("connect"), 1;
  dprintf(fd, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", argv[argc - 1]);
  fread(reply, 1, sizeof reply - 1, fdopen(fd, "r"));
  fputs(reply, stdout);
  return strstr(reply, " 200 ") == NULL;
}
