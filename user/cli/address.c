#include "cli/address.h"

#include <arpa/inet.h>
#include <string.h>

#include <glib.h>

#define LOOPBACK "127.0.0.1"

bool parse_address(const char *text, struct address *address)
{
    g_autofree char *host = g_strdup(g_str_has_prefix(text, "http://") ? text + strlen("http://") : text);
    g_strdelimit(host, "[]/", ' ');
    char *colon = strrchr(host, ':');
    guint64 port;
    if (!g_ascii_string_to_unsigned(g_strstrip(colon ? colon + 1 : host), 10, 0, G_MAXUINT16, &port, NULL))
        return false;
    *(colon ? colon : host) = '\0';
    const char *numeric_host =
        *g_strstrip(host) && g_ascii_strcasecmp(host, "localhost") != 0 ? host : LOOPBACK;
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_ipv4 = inet_pton(AF_INET, numeric_host, &ipv4.sin_addr) == 1;
    if (!is_ipv4 && inet_pton(AF_INET6, numeric_host, &ipv6.sin6_addr) != 1)
        return false;
    address->length = is_ipv4 ? sizeof(ipv4) : sizeof(ipv6);
    memcpy(&address->socket, is_ipv4 ? (void *)&ipv4 : &ipv6, address->length);
    return true;
}

char *address_url(const struct address *address)
{
    const struct sockaddr_in *ipv4 = (const void *)&address->socket;
    const struct sockaddr_in6 *ipv6 = (const void *)&address->socket;
    char host[INET6_ADDRSTRLEN];
    if (address->socket.ss_family == AF_INET)
        return g_strdup_printf("http://%s:%u/", inet_ntop(AF_INET, &ipv4->sin_addr, host, sizeof(host)),
                               ntohs(ipv4->sin_port));
    return g_strdup_printf("http://[%s]:%u/", inet_ntop(AF_INET6, &ipv6->sin6_addr, host, sizeof(host)),
                           ntohs(ipv6->sin6_port));
}

bool address_is_loopback(const struct address *address)
{
    const struct sockaddr_in *ipv4 = (const void *)&address->socket;
    const struct sockaddr_in6 *ipv6 = (const void *)&address->socket;
    return address->socket.ss_family == AF_INET
               ? ntohl(ipv4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&ipv6->sin6_addr);
}
