/* Uprobes for one process. The kernel takes them out when they are freed, or when this process dies. */
#pragma once

#include <bpf/libbpf.h>

#include "elf/binary.h"

/* From the oldest and dearest to the newest. A loaded program serves one kind only. */
enum link_kind {
    LINK_PERF,    /* a link for each probe, and each takes a tenth of a second to close */
    LINK_MULTI,   /* a link for each file; Linux 6.6 */
    LINK_SESSION, /* the same, and an entry can decline its return probe; Linux 6.13 */
};

extern const char *const link_kind_names[];

/* The newest kind that works here, or the one that PYHEAPBPF_LINKS names. */
bool uprobe_links_choose_kind(enum link_kind *kind, GError **error);

struct probe_programs {
    enum link_kind kind;
    struct bpf_program *on_call, *on_return, *on_call_or_return;
};

/* To be called before the programs are loaded. */
void uprobe_links_prepare(const struct probe_programs *programs);

enum {
    AT_CALL = 1,
    AT_RETURN = 2
};

struct probe_site {
    const struct binary *binary;
    uint64_t file_offset;
    uint64_t cookie;
    unsigned when; /* AT_CALL, AT_RETURN or both */
};

struct uprobe_links;

/* A perf link takes any thread for `pid`, and lasts as long as that does. `sites` is an array of struct
 * probe_site. Each one's cookie gets `cookie_bits` as well. */
struct uprobe_links *uprobe_links_attach(const struct probe_programs *programs, pid_t pid,
                                         const GArray *sites, uint64_t cookie_bits, GError **error);
void uprobe_links_free(struct uprobe_links *links);
DEFINE_SCOPED(uprobe_links)
