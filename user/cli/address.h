/* Parses and formats the address of --listen. Any thread may call these functions. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

struct address {
    struct sockaddr_storage socket;
    socklen_t length; /* the bytes of `socket` that are in use */
};

/*
 * Parses an IP address with a port, such as "0.0.0.0:9464" or "[::1]:9464". "9464", ":9464" and
 * "localhost:9464" all mean loopback, and port 0 means any free port. Returns false for anything else,
 * including other host names.
 */
bool parse_address(const char *text, struct address *address);

/* Returns a URL such as "http://127.0.0.1:9464/", which the caller frees. */
char *address_url(const struct address *address);

/* Returns whether the address is in 127.0.0.0/8 or is ::1. */
bool address_is_loopback(const struct address *address);
