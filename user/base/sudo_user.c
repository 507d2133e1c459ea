#include "base/sudo_user.h"

#include <unistd.h>

#include <glib.h>

const struct passwd *sudo_user(void)
{
    const char *uid = g_getenv("SUDO_UID"), *gid = g_getenv("SUDO_GID");
    if (geteuid() != 0 || !uid || !gid)
        return NULL;
    /*
     * The ids come from the environment even if the user has no passwd entry, so that such a user never ends
     * up as root.
     */
    static struct passwd sudo_account;
    uid_t id = g_ascii_strtoull(uid, NULL, 10);
    const struct passwd *entry = getpwuid(id);
    sudo_account = entry ? *entry : (struct passwd){.pw_name = "", .pw_dir = "/", .pw_uid = id};
    sudo_account.pw_gid = g_ascii_strtoull(gid, NULL, 10);
    return &sudo_account;
}
