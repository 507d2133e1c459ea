/*
 * Attaches BPF programs to uprobes in one process, with the best kind of BPF link that the kernel has. The
 * kernel removes the probes when their links are freed or when the profiler exits.
 *
 * Any thread may attach or free links. Both can block, so neither may be done under the collect lock.
 */
#pragma once

#include <bpf/libbpf.h>

#include "elf/binary.h"

/* Ordered from the oldest and most expensive to the newest. A loaded program works with only one kind. */
enum link_kind {
    LINK_PERF,    /* one link for each probe, and each takes a tenth of a second to close */
    LINK_MULTI,   /* one link for each file and program; Linux 6.6 */
    LINK_SESSION, /* like LINK_MULTI, and the entry program can skip a call's return probe; Linux 6.13 */
};

/* The name of each kind, as PYHEAPBPF_LINKS spells it. */
extern const char *const link_kind_names[];

/*
 * Sets `*kind` to the kind that PYHEAPBPF_LINKS names, or else to the newest that this kernel supports.
 * Returns false and sets `error` if the named kind is unknown or unsupported.
 */
bool uprobe_links_choose_kind(enum link_kind *kind, GError **error);

/* The BPF programs that handle uprobes. The BPF object owns them. */
struct probe_programs {
    enum link_kind kind;
    struct bpf_program *on_call, *on_return, *on_call_or_return;
};

/* Configures the programs for their kind of link. Call it before the BPF object is loaded. */
void uprobe_links_prepare(const struct probe_programs *programs);

enum {
    AT_CALL = 1,
    AT_RETURN = 2
};

/* One instruction to probe. */
struct probe_site {
    const struct binary *binary;
    uint64_t file_offset;
    uint64_t cookie; /* the value that the program gets from bpf_get_attach_cookie() */
    unsigned when;   /* AT_CALL, AT_RETURN or both */
};

/* The links of a group of probes, which are removed together. */
struct uprobe_links;

/*
 * Attaches probes that fire only in process `pid`. `sites` is an array of struct probe_site, and
 * `cookie_bits` is ORed into each site's cookie. Returns links that the caller owns. On failure it leaves no
 * probe attached, sets `error` and returns NULL.
 *
 * With LINK_PERF, `pid` may be any thread of the process, and the probes fire only while that thread lives.
 */
struct uprobe_links *uprobe_links_attach(const struct probe_programs *programs, pid_t pid,
                                         const GArray *sites, uint64_t cookie_bits, GError **error);

/* Removes the probes, which can take a tenth of a second for each link. `links` may be NULL. */
void uprobe_links_free(struct uprobe_links *links);
DEFINE_SCOPED(uprobe_links)
