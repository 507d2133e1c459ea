/* Lets the Python tests compare the profiler's decoders with CPython and binutils. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "python/line_table.h"
#include "python/new_pool_symbol.h"

static int32_t number(const char *text)
{
    return (int32_t)g_ascii_strtoll(text, NULL, 10);
}

/* For each input line "FIRST_LINE INSTRUCTIONS BASE64_TABLE", prints the line of every instruction. */
static int print_lines(unsigned minor)
{
    g_autofree char *input = NULL;
    size_t room = 0;
    while (getline(&input, &room, stdin) > 0) {
        g_auto(GStrv) fields = g_strsplit(input, " ", 3);
        struct line_table table = {.python_minor = minor, .first_line = number(fields[0])};
        g_autofree uint8_t *data = g_base64_decode(fields[2], &table.bytes);
        table.data = data;
        for (int32_t instruction = 0; instruction < number(fields[1]); instruction++)
            printf("%" PRId32 " ", line_of_instruction(&table, instruction));
        putchar('\n');
    }
    return 0;
}

static int print_new_pool_symbol(const char *version, const char *path)
{
    scoped(binary) binary = binary_open(open(path, O_RDONLY));
    if (!binary)
        return 1;
    printf("%" PRIu64 "\n", find_new_pool_function(binary, python_layout(version)).address);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 3 && g_str_equal(argv[1], "lines"))
        return print_lines(number(argv[2]));
    if (argc == 4 && g_str_equal(argv[1], "new-pool-symbol"))
        return print_new_pool_symbol(argv[2], argv[3]);
    fputs("usage: inspect lines MINOR | inspect new-pool-symbol VERSION FILE\n", stderr);
    return 2;
}
