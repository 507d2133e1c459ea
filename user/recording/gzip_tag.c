#include "recording/gzip_tag.h"

#include <fcntl.h>

#include <zlib.h>

#define PROGRAM "pyheapbpf"
#define HEADER_BYTES_MAX 256
#define WORDS 4

char *gzip_tag_write(const struct snapshot *snapshot, bool shows_gpu)
{
    const struct snapshot *part = shows_gpu ? snapshot->gpu : snapshot;
    return g_strdup_printf(PROGRAM " %.63s %" G_GUINT64_FORMAT " %" G_GINT64_FORMAT, snapshot->run.id,
                           part->run.baseline_bytes + part->totals.bytes[VIEW_LIVE], snapshot->kill.count);
}

bool gzip_tag_read(const char *path, struct gzip_tag *tag)
{
    uint8_t start[HEADER_BYTES_MAX], unpacked, comment[HEADER_BYTES_MAX + 1] = {0};
    scoped_fd file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = read(file, start, sizeof(start));
    z_stream stream = {.next_in = start, .avail_in = MAX(got, 0), .next_out = &unpacked, .avail_out = 1};
    gz_header header = {.comment = comment, .comm_max = HEADER_BYTES_MAX};
    if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
        return false;
    inflateGetHeader(&stream, &header);
    inflate(&stream, Z_BLOCK);
    inflateEnd(&stream);
    g_auto(GStrv) words = g_strsplit((const char *)comment, " ", 0);
    if (header.done != 1 || g_strv_length(words) < WORDS || !g_str_equal(words[0], PROGRAM))
        return false;
    g_strlcpy(tag->run, words[1], sizeof(tag->run));
    tag->held_bytes = g_ascii_strtoll(words[2], NULL, 10);
    tag->oom_kills = g_ascii_strtoll(words[3], NULL, 10);
    return true;
}
