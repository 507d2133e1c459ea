#include "elf/demangle.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define ANONYMOUS "(anonymous namespace)"
#define OPERATOR "operator"
/* Rust ends its names with "::h" and a hash. */
#define RUST_HASH_DIGITS 16

/* NOLINTNEXTLINE(bugprone-reserved-identifier): it is libstdc++'s, whose header is C++. */
char *__cxa_demangle(const char *symbol, char *buffer, size_t *length, int *status);

/*
 * The fallback for a symbol that libstdc++ refuses, as it does any of over 1,024 bytes. It returns the
 * namespaces and the name at the start of the symbol, which are easy to parse because each follows its
 * length.
 */
static char *leading_names(const char *symbol)
{
    GString *text = g_string_new(NULL);
    char *name;
    for (const char *at = symbol + strspn(symbol, "_ZNKL"); g_ascii_isdigit(*at);) {
        size_t length = strtoul(at, &name, 10);
        if (length > strlen(name))
            break;
        g_string_append(text, text->len ? "::" : "");
        if (g_str_has_prefix(name, "_GLOBAL__N"))
            g_string_append(text, ANONYMOUS);
        else
            g_string_append_len(text, name, (gssize)length);
        at = name + length + (name[length] == 'L');
    }
    return g_string_free(g_string_append(text, text->len ? "<…>" : symbol), FALSE);
}

/*
 * Returns the length of the operator name at `at`, or 0 if there is none. Such a name may contain brackets or
 * a space, which must not be taken for syntax.
 */
static size_t operator_length(const char *start, const char *at)
{
    bool starts_a_word = at == start || !(g_ascii_isalnum(at[-1]) || at[-1] == '_');
    if (!starts_a_word || !g_str_has_prefix(at, OPERATOR))
        return 0;
    const char *sign = at + strlen(OPERATOR);
    size_t length = g_str_has_prefix(sign, "()") ? 2
                    : *sign == ' '               ? strcspn(sign, "(<")
                                                 : strspn(sign, "<>=-+*/%&|^!~,[]");
    return strlen(OPERATOR) + length + (sign[length] == ' ' && sign[length + 1] == '<');
}

/* Returns the position after the bracket that closes the one at `at`. */
static const char *past_brackets(const char *start, const char *at)
{
    for (int depth = 0; *at; at++) {
        at += operator_length(start, at);
        if (!*at)
            break;
        depth += *at == '(' || *at == '<';
        depth -= *at == ')' || (*at == '>' && at[-1] != '-');
        if (!depth)
            return at + 1;
    }
    return at;
}

static void append_short_name(GString *text, const char *whole)
{
    for (const char *at = whole; *at;) {
        size_t kept = g_str_has_prefix(at, ANONYMOUS) ? strlen(ANONYMOUS) : operator_length(whole, at);
        if (kept) {
            g_string_append_len(text, at, (gssize)kept);
            at += kept;
        } else if (*at == '<' || *at == '(') {
            g_string_append(text, *at == '<' ? "<…>" : "");
            bool has_qualifiers = *at == '(';
            at = past_brackets(whole, at);
            while (has_qualifiers && (g_str_has_prefix(at, " const") || g_str_has_prefix(at, " &")))
                at += 1 + strspn(at + 1, "const&");
        } else if (*at == ' ') {
            /* Everything before a space is the return type. */
            g_string_truncate(text, 0);
            at++;
        } else {
            g_string_append_c(text, *at++);
        }
    }
}

char *demangle(const char *symbol)
{
    /*
     * Drop a symbol version, as in "f@GLIBC_2.2.5", and the suffix of a piece or a clone of a C function, as
     * in "f.cold".
     */
    size_t length = strcspn(symbol, "@");
    bool is_mangled = g_str_has_prefix(symbol, "_Z");
    g_autofree char *plain =
        g_strndup(symbol, is_mangled ? length : MIN(length, 1 + strcspn(symbol + !!*symbol, ".")));
    char *whole = is_mangled ? __cxa_demangle(plain, NULL, NULL, &(int){0}) : NULL;
    g_autoptr(GString) name = g_string_new(NULL);
    if (whole) {
        char *clone = strstr(whole, " [clone ");
        if (clone)
            *clone = '\0';
        append_short_name(name, whole);
        free(whole);
    } else {
        g_autofree char *start = is_mangled ? leading_names(plain) : g_strdup(plain);
        g_string_assign(name, start);
    }
    const char *last = g_strrstr(name->str, "::h");
    if (last && strlen(last) == strlen("::h") + RUST_HASH_DIGITS &&
        strspn(last + strlen("::h"), "0123456789abcdef") == RUST_HASH_DIGITS)
        g_string_truncate(name, last - name->str);
    GString *printable = g_string_new(NULL);
    append_printable(printable, name->len ? name->str : symbol, "");
    clip_middle(printable, DEMANGLED_COLUMNS_MAX);
    return g_string_free(printable, FALSE);
}
