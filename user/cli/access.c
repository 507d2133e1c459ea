#include "cli/access.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/random.h>

#include <event2/bufferevent.h>

#include "base/cleanup.h"
#include "base/sudo_user.h"
#include "cli/address.h"

#define NO_USER ((uid_t)-1)

bool access_init(struct access *access, bool is_loopback, GError **error)
{
    uint8_t random[TOKEN_BYTES];
    if (getrandom(random, sizeof(random), 0) != sizeof(random))
        return fail(error, "cannot generate an access token for --listen: %s", g_strerror(errno));
    const struct passwd *sudo_account = sudo_user();
    *access = (struct access){is_loopback, sudo_account ? sudo_account->pw_uid : getuid(), ""};
    for (size_t i = 0; i < sizeof(random); i++)
        g_snprintf(access->token + 2 * i, 3, "%02x", random[i]);
    return true;
}

bool access_allows_host(const struct access *access, struct evhttp_request *request)
{
    const char *host = evhttp_request_get_host(request);
    /* A browser always sends a Host header, so a request without one is not from a web page. */
    if (!access->is_loopback || !host)
        return true;
    g_autofree char *with_port = g_strconcat(host, ":0", NULL);
    struct address address;
    return parse_address(with_port, &address) && address_is_loopback(&address);
}

static void copy_endpoint(const struct sockaddr_storage *end, __be16 *port, __be32 *address)
{
    union {
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } as;
    memcpy(&as, end, sizeof(as));
    *port = end->ss_family == AF_INET ? as.ipv4.sin_port : as.ipv6.sin6_port;
    if (end->ss_family == AF_INET)
        *address = as.ipv4.sin_addr.s_addr;
    else
        memcpy(address, &as.ipv6.sin6_addr, sizeof(as.ipv6.sin6_addr));
}

/* Returns the owner of the socket at the other end of a local connection, or NO_USER; see sock_diag(7). */
static uid_t user_of_peer(int connection)
{
    struct sockaddr_storage own = {0}, peer = {0};
    if (getsockname(connection, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}) != 0 ||
        getpeername(connection, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) != 0)
        return NO_USER;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {{sizeof(query), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
               {own.ss_family, IPPROTO_TCP, .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    copy_endpoint(&peer, &query.body.id.idiag_sport, query.body.id.idiag_src);
    copy_endpoint(&own, &query.body.id.idiag_dport, query.body.id.idiag_dst);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    scoped_fd netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (send(netlink, &query, sizeof(query), 0) != sizeof(query) ||
        recv(netlink, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return NO_USER;
    /*
     * Two replies do not describe the peer. A socket that has been closed has no inode and appears to belong
     * to root, and if no connection matches, the kernel's lookup can return a listening socket.
     */
    return reply.body.idiag_inode && reply.body.idiag_state != TCP_LISTEN ? reply.body.idiag_uid : NO_USER;
}

/* Compares in constant time, so that a client cannot find the token by timing its requests. */
static bool is_token(const struct access *access, const char *text)
{
    if (!text || strlen(text) != strlen(access->token))
        return false;
    unsigned difference = 0;
    for (size_t i = 0; access->token[i]; i++)
        difference |= (unsigned char)(text[i] ^ access->token[i]);
    return !difference;
}

bool access_allows_report(const struct access *access, struct evhttp_request *request, const char *token)
{
    if (is_token(access, token))
        return true;
    struct bufferevent *stream = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    uid_t user = access->is_loopback ? user_of_peer(bufferevent_getfd(stream)) : NO_USER;
    return user == 0 || (user == access->user && user != NO_USER);
}
