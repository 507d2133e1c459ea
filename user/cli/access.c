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
    /* A browser always sends one. */
    if (!access->is_loopback || !host)
        return true;
    g_autofree char *with_port = g_strconcat(host, ":0", NULL);
    struct address address;
    return parse_address(with_port, &address) && address_is_loopback(&address);
}

static void describe_end(const struct sockaddr_storage *end, __be16 *port, __be32 *address)
{
    union {
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } as;
    memcpy(&as, end, sizeof(as));
    *port = end->ss_family == AF_INET ? as.four.sin_port : as.six.sin6_port;
    if (end->ss_family == AF_INET)
        *address = as.four.sin_addr.s_addr;
    else
        memcpy(address, &as.six.sin6_addr, sizeof(as.six.sin6_addr));
}

/* The owner of the socket at the other end of a connection within this machine; see sock_diag(7). */
static uid_t user_of_peer(int connection)
{
    struct sockaddr_storage own = {0}, peer = {0};
    if (getsockname(connection, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}) != 0 ||
        getpeername(connection, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) != 0)
        return NO_USER;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof(question), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
                  {own.ss_family, IPPROTO_TCP, .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    describe_end(&peer, &question.body.id.idiag_sport, question.body.id.idiag_src);
    describe_end(&own, &question.body.id.idiag_dport, question.body.id.idiag_dst);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    scoped_fd bpf = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (send(bpf, &question, sizeof(question), 0) != sizeof(question) ||
        recv(bpf, &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer) ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return NO_USER;
    /* A socket that has been closed has no inode and shows as root's, and the search can end at a listener.
     */
    return answer.body.idiag_inode && answer.body.idiag_state != TCP_LISTEN ? answer.body.idiag_uid : NO_USER;
}

/* It takes the same time wherever they differ. */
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
