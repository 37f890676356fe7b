/* Prints how many addresses the C library finds for a name. */
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  int count = 0;
  if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &found) != 0) return 1;
  for (; found; found = found->ai_next) count++;
  printf("%d\n", count);
  return 0;
}
