/*
 * Drives a fuzzer without libFuzzer. It runs the given inputs, and then mutants of them that are the same on
 * every run.
 */
#include <fcntl.h>
#include <unistd.h>

#include "fuzz.h"

#define SPARE_BYTES (128 << 10)
#define MUTATIONS_MAX 4
#define SECONDS_PER_INPUT_MAX 60

#pragma weak LLVMFuzzerCustomMutator

static GRand *generator;

size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room)
{
    size_t at = random_below(generator, bytes + 1);
    unsigned choice = random_below(generator, 4);
    if (at == bytes || choice == 0) {
        if (bytes == room)
            return bytes;
        memmove(data + at + 1, data + at, bytes++ - at);
        data[at] = g_rand_int(generator);
    } else if (choice == 1) {
        memmove(data + at, data + at + 1, --bytes - at);
    } else {
        data[at] =
            choice == 2 ? data[at] ^ 1U << random_below(generator, 8) : data[random_below(generator, bytes)];
    }
    return bytes;
}

/*
 * Saves the input, so that it is there after a crash, and runs it. The fuzzer gets a copy of the exact size,
 * so that ASan detects a read past its end.
 */
static void run(const uint8_t *data, size_t bytes, int latest_fd)
{
    require(pwrite(latest_fd, data, bytes, 0) == (ssize_t)bytes && ftruncate(latest_fd, (off_t)bytes) == 0);
    g_autofree uint8_t *copy = g_memdup2(data, bytes);
    alarm(SECONDS_PER_INPUT_MAX);
    LLVMFuzzerTestOneInput(copy, bytes);
}

static void run_mutant(GBytes *input, int latest_fd)
{
    size_t bytes = g_bytes_get_size(input), room = bytes + SPARE_BYTES;
    g_autofree uint8_t *data = memcpy(g_malloc(room), g_bytes_get_data(input, NULL), bytes);
    for (unsigned left = 1 + random_below(generator, MUTATIONS_MAX); left; left--)
        bytes = LLVMFuzzerCustomMutator ? LLVMFuzzerCustomMutator(data, bytes, room, g_rand_int(generator))
                                        : LLVMFuzzerMutate(data, bytes, room);
    run(data, bytes, latest_fd);
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: %s MUTANTS FILE_FOR_THE_LATEST_INPUT INPUT...\n", argv[0]);
        return 2;
    }
    int latest_fd = open(argv[2], O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    for (char **path = argv + 3; *path; path++) {
        char *data;
        size_t bytes;
        require(g_file_get_contents(*path, &data, &bytes, NULL));
        g_ptr_array_add(inputs, g_bytes_new_take(data, bytes));
        run((const uint8_t *)data, bytes, latest_fd);
    }
    generator = g_rand_new_with_seed(0);
    unsigned mutants = g_ascii_strtoull(argv[1], NULL, 10);
    for (unsigned i = 0; i < mutants; i++)
        run_mutant(inputs->pdata[i % inputs->len], latest_fd);
    printf("%s: %u inputs and %u mutants\n", argv[0], inputs->len, mutants);
    return 0;
}
