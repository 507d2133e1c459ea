/*
 * Looks up users and groups for the static program. Without the host's modules, a static glibc cannot see
 * users that come from LDAP, SSSD or systemd. The host's `getent` and `id` can, so the linker's --wrap
 * replaces getpwuid() and initgroups() with versions that run those programs.
 */
#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>

#include <glib.h>

/*
 * Runs the command, and returns the first line of its output, or "". The caller frees the result. `command
 * -p` uses the default PATH, so that the user's PATH cannot choose what root runs.
 */
static char *first_output_line(const char *command, const char *argument)
{
    g_autofree char *quoted = g_shell_quote(argument);
    g_autofree char *script = g_strdup_printf("command -p %s %s 2>/dev/null", command, quoted);
    FILE *output = popen(script, "re"); /* NOLINT(cert-env33-c): the argument is quoted */
    if (!output)
        return g_strdup("");
    g_autofree char *line = NULL;
    size_t room = 0;
    bool has_line = getline(&line, &room, output) > 0;
    pclose(output);
    return g_strdup(has_line ? g_strchomp(line) : "");
}

/* The result is cached, because the owner is looked up for every file that is written. */
struct passwd *__wrap_getpwuid(uid_t uid)
{
    enum {
        NAME,
        PASSWORD,
        UID,
        GID,
        GECOS,
        HOME,
        SHELL,
        FIELDS
    };
    static GStrv fields;
    static struct passwd entry;
    if (!fields || entry.pw_uid != uid) {
        g_autofree char *number = g_strdup_printf("%u", uid);
        g_autofree char *line = first_output_line("getent passwd", number);
        g_strfreev(fields);
        fields = g_strsplit(line, ":", FIELDS);
        entry.pw_uid = uid;
    }
    if (g_strv_length(fields) != FIELDS)
        return NULL;
    entry = (struct passwd){.pw_name = fields[NAME],
                            .pw_passwd = fields[PASSWORD],
                            .pw_uid = uid,
                            .pw_gid = g_ascii_strtoull(fields[GID], NULL, 10),
                            .pw_gecos = fields[GECOS],
                            .pw_dir = fields[HOME],
                            .pw_shell = fields[SHELL]};
    return &entry;
}

int __wrap_initgroups(const char *name, gid_t gid)
{
    g_autofree char *line = first_output_line("id -G --", name);
    g_auto(GStrv) words = g_strsplit(line, " ", 0);
    g_autoptr(GArray) groups = g_array_new(FALSE, FALSE, sizeof(gid_t));
    g_array_append_val(groups, gid);
    for (char **word = words; *word; word++) {
        guint64 other;
        if (g_ascii_string_to_unsigned(*word, 10, 0, G_MAXUINT32, &other, NULL) && other != gid)
            g_array_append_vals(groups, &(gid_t){(gid_t)other}, 1);
    }
    return setgroups(groups->len, (const gid_t *)groups->data);
}
